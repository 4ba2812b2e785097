"""Digests that tell whether a stored result still describes the files."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from arena.describe.problem import Problem, Workload
from arena.errors import UsageError

MAX_SOLUTION_FILES = 10_000
MAX_SOLUTION_BYTES = 256 << 20

_RELATIVE_IMPORT = re.compile(rb"^\s*from \.(\w*) import ([\w, ]*)", re.MULTILINE)


def solution_files(folder: Path) -> list[Path]:
    """Every visible file but solution.yaml: a new description must not clear a verdict."""
    files: list[Path] = []
    size = 0
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        found = [Path(parent, name) for name in names if not name.startswith(".") and name != "solution.yaml"]
        files += (found := [file for file in found if file.is_file()])
        size += sum(file.stat().st_size for file in found)
        if len(files) > MAX_SOLUTION_FILES or size > MAX_SOLUTION_BYTES:
            raise UsageError(
                f"{folder}: past the limit of {MAX_SOLUTION_FILES} files or {MAX_SOLUTION_BYTES >> 20} MiB"
            )
    return sorted(files)


def of_solution(folder: Path) -> str:
    return _digest(part for file in solution_files(folder) for part in (bytes(file.relative_to(folder)), _text(file)))


def of_workloads(problem: Problem, workloads: Iterable[Workload]) -> dict[str, str]:
    """Covers a workload's values, the signature, and the reference with the siblings that it imports."""
    signature = [[name, str(spec)] for name, spec in (problem.inputs | problem.outputs).items()]
    shared = _digest([msgspec.json.encode([signature, problem.sharded]), *map(_text, with_imports(problem.reference))])
    digests = {}
    for workload in workloads:
        described = [shared, workload.kind, workload.values, workload.calls, workload.chained, workload.ranks]
        if workload.tensors:
            with (Path(problem.file).parent / workload.tensors).open("rb") as file:
                described.append(hashlib.file_digest(file, "sha256").hexdigest())
        digests[workload.name] = _digest([msgspec.msgpack.encode(described, order="sorted")])
    return digests


def with_imports(module: Path) -> list[Path]:
    files = [module]
    for file in files:
        for sibling, names in _RELATIVE_IMPORT.findall(_text(file)):
            for name in [sibling] if sibling else re.findall(rb"\w+", names):
                imported = module.with_name(f"{name.decode()}.py")
                if imported.is_file() and imported not in files:
                    files.append(imported)
    return files


def _text(file: Path) -> bytes:
    try:
        return file.read_bytes().replace(b"\r\n", b"\n")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()[:16]
