"""`arena new`: a solution to start from."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from arena.outcomes.errors import UsageError
from arena.workspace import copying, files, standalone
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem

NEEDS: dict[str, dict[str, list[str]]] = {
    "torch": {},
    "triton": {"requires": ["triton"]},
    "cuda": {"devices": ["cuda"], "requires": ["cuda.bindings"]},
}
_STARTERS = Path(__file__).with_name("starters")


def create(space: Workspace, name: str, problem_name: str, language: str = "torch") -> Path:
    """The problem's plain PyTorch solution, or else its reference's `run`. In another language, a kernel copies it."""
    problem = space.problem(problem_name)
    if plain := space.folders.get(f"torch_{problem_name}"):
        contents = copying.files_of(plain)
    else:
        contents = {"run.py": standalone.source(problem.reference).encode()}
    if language != "torch":
        contents["plain.py"] = contents["run.py"]
        contents["run.py"] = (_STARTERS / f"{language}.txt").read_bytes() + _run_through_kernel(problem).encode()
    if language == "cuda":
        contents["kernel.cu"] = (_STARTERS / "kernel.cu").read_bytes()
    return _create(space, name, contents, problem_name, NEEDS[language])


def copy(space: Workspace, name: str, source: str, problem_name: str | None) -> Path:
    """Of any solution. Editing the copy changes nothing else."""
    original = space.solutions_for(problem_name, [source])[0] if problem_name else space.solution(source)
    if not (problem_name := problem_name or original.problem):
        raise UsageError(f"{source} has no solution.yaml that names its problem, so give --problem")
    space.problem(problem_name)
    needs = {"devices": list(original.devices), "requires": list(original.requires)}
    return _create(space, name, copying.files_of(Path(original.folder)), problem_name, needs)


def _create(space: Workspace, name: str, contents: dict[str, bytes], problem: str, needs: dict[str, Any]) -> Path:
    folder = space.root / "solutions" / name
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise UsageError(f"{name!r}: a solution's name is up to 100 letters, digits, spaces and any of _ . + -")
    if name in space.folders or os.path.lexists(folder):
        raise UsageError(f"{space.folders.get(name, folder)} exists already; choose another name")
    manifest = {"problem": problem, "author": "", "description": "", **needs}
    files.create(folder, {**contents, "solution.yaml": yaml.safe_dump(manifest, sort_keys=False, allow_unicode=True)})
    return folder


def _run_through_kernel(problem: Problem) -> str:
    positional = [name for name in problem.inputs if name not in problem.keywords]
    parameters = ", ".join(positional + ["**optional"] * bool(problem.keywords))
    lines = [f"def run({parameters}):", f"answer = plain.run({parameters})"]
    if problem.outputs:
        lines += ["return copied(answer) if torch.is_tensor(answer) else tuple(map(copied, answer))"]
    else:
        changed = problem.inputs_with("inplace")[0]
        lines += [f"{changed}.copy_(copied({changed}))", "return answer"]
    return "\n\n" + "\n    ".join(lines) + "\n"
