"""`arena new`: a solution to start from."""

import os
import re
from pathlib import Path

import yaml

from arena import files
from arena.describe import digest, standalone
from arena.describe.workspace import Workspace
from arena.errors import UsageError


def create(space: Workspace, name: str, problem_name: str) -> Path:
    """A copy of the problem's plain PyTorch solution, or else of its reference's `run`."""
    problem, folder = space.problem(problem_name), space.root / "solutions" / name
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise UsageError(f"{name!r}: a solution's name is up to 100 letters, digits, spaces and any of _ . + -")
    if name in space.folders or os.path.lexists(folder):
        raise UsageError(f"{space.folders.get(name, folder)} exists already; choose another name")
    contents: dict[str, str | bytes]
    if plain := space.folders.get(f"torch_{problem_name}"):
        contents = {str(file.relative_to(plain)): file.read_bytes() for file in digest.solution_files(plain)}
    else:
        contents = {"run.py": standalone.source(problem.reference)}
    manifest = {"problem": problem_name, "author": "", "description": ""}
    files.create(folder, contents | {"solution.yaml": yaml.safe_dump(manifest, sort_keys=False, allow_unicode=True)})
    return folder
