"""Whether a stored result still describes the files. It names each file that was used, with a digest."""

import ast
import contextlib
import hashlib
import io
import os
import re
import tokenize
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import msgspec

from arena.outcomes.errors import UsageError
from arena.workspace import standalone
from arena.workspace.problem import Problem, Workload
from arena.workspace.solution import entry_file, named_files

LIBRARY = Path(__file__).resolve().parent.parent / "kernels"
ADAPTERS = LIBRARY.with_name("adapters")
SHARED = "reference:", "library:", "adapters:"  # the roots of files that serve many solutions
# In place of a digest: the solution wrote the file; looked for it in vain; never read it; met two versions of it.
WRITTEN, ABSENT, PRESENT, EDITED = "written", "absent", "present", "edited"

# What these hold counts only if Python opens them. Any other file of a solution may be read unseen, as by a compiler.
_DATA = {"", ".txt", ".json", ".csv", ".yaml", ".yml"}  # a solution may ask whether one exists
_NOTES = {".md", ".rst", ".log", ".out", ".jsonl", ".png", ".svg"}

_CUDA_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class Roots:
    """Names files relative to the folders that they belong to, so that results stay valid in every clone."""

    def __init__(self, workspace: str | Path, problem: Problem, solution: str | Path | None) -> None:
        folders = {"solution": solution, "reference": problem.reference.parent, "library": LIBRARY}
        folders |= {"adapters": ADAPTERS, "workspace": workspace}
        self.folders = {name: Path(folder) for name, folder in folders.items() if folder}

    def name_of(self, file: Path) -> str:
        for root, folder in self.folders.items():
            if file.is_relative_to(folder):
                return f"{root}:{'run.py' if file == folder else file.relative_to(folder)}"
        return str(file)

    def file_of(self, name: str) -> Path | None:
        root, _, rest = name.partition(":")
        if name == "solution:run.py" and root in self.folders:
            return entry_file(self.folders[root])
        return Path(name) if os.path.isabs(name) else self.folders[root] / rest if root in self.folders else None


def of_file(name: str, file: Path) -> str:
    """Line endings never count. Nor do comments in a reference or in the library, which many solutions share."""
    try:
        data = file.read_bytes().replace(b"\r\n", b"\n") if file.is_file() else None
    except (OSError, ValueError):
        data = None
    if data is None:
        return ABSENT
    shared = name.startswith(SHARED) and file.suffix in (".py", ".cu", ".cuh")
    return _short(_without_comments(data, file.suffix) if shared else data)


def of_files(digests: dict[str, str]) -> str:
    read = {name: digest for name, digest in digests.items() if digest != WRITTEN}
    return _short(msgspec.json.encode(read, order="sorted"))


def counted_files(folder: Path) -> dict[str, Path]:
    """Those that make a result stale by coming or going."""
    named = {f"solution:{name}": file for name, file in named_files(folder).items()}
    return {name: file for name, file in named.items() if file.suffix.lower() not in _NOTES and name.isprintable()}


def of_sources(folder: Path) -> dict[str, str]:
    counted = counted_files(folder).items()
    return {name: PRESENT if file.suffix.lower() in _DATA else of_file(name, file) for name, file in counted}


def is_source(name: str, digest: str) -> bool:
    """Whether every record of the solution lists this file, however far its run got."""
    return name.startswith("solution:") and Path(name).suffix.lower() not in _NOTES and digest not in (WRITTEN, ABSENT)


def of_solution(folder: Path, used: dict[str, str]) -> dict[str, str]:
    try:
        built = dict.fromkeys(counted_files(folder), PRESENT)  # a compiler that it starts may write beside it
        return built | (used or of_sources(folder))
    except UsageError:  # it has filled its folder past the limits
        return used


def data_files(reference: Path) -> list[Path]:
    """Those beside a reference that its source names. A library may read them without Python's `open`."""
    text = b"".join(file.read_bytes() for file in standalone.with_imports(reference))
    found = [file for file in reference.parent.rglob("*.*") if file.suffix not in (".py", ".pyc")]
    return [file for file in found if os.fsencode(file.name) in text and file.is_file()]


def merged(*all_digests: dict[str, str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, digest in (pair for digests in all_digests for pair in digests.items()):
        if found.setdefault(name, digest) == PRESENT:
            found[name] = digest
        elif digest not in (found[name], PRESENT):
            found[name] = WRITTEN if WRITTEN in (digest, found[name]) else EDITED
    return found


def of_workloads(problem: Problem, workloads: Iterable[Workload]) -> dict[str, str]:
    """Covers what the definition says of a workload, and its file of tensors."""
    signature = [[name, str(spec)] for name, spec in (problem.inputs | problem.outputs).items()]
    shared: list[object] = [signature, problem.sharded, problem.independent, problem.tolerances]
    shared += filter(None, [problem.needs_own_kernel, problem.bounds])
    digests = {}
    for workload in workloads:
        described: list[object] = [shared, workload.kind, workload.values]
        described += [workload.calls, workload.chained, workload.ranks]
        if workload.ranges:  # its draws follow the timed sizes
            described += [workload.ranges, [w.values for w in problem.workloads.values() if w.kind == "timed"]]
        if workload.tensors:
            described.append(of_tensors(problem, workload.tensors))
        digests[workload.name] = _short(msgspec.msgpack.encode(described, order="sorted"))
    return digests


def of_tensors(problem: Problem, name: str) -> str:
    with (Path(problem.file).parent / name).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _short(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


@lru_cache(256)
def _without_comments(data: bytes, suffix: str) -> bytes:
    """By cutting the text, since tokens and syntax trees differ between versions of Python."""
    if suffix != ".py":
        lines = _CUDA_COMMENT.sub(lambda found: found[1] or b" ", data).split(b"\n")
        return b"\n".join(filter(None, map(bytes.rstrip, lines)))
    with contextlib.suppress(SyntaxError, ValueError, tokenize.TokenError):
        text = data.decode("utf-8-sig")
        rows = text.split("\n")
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                rows[token.start[0] - 1] = rows[token.start[0] - 1][: token.start[1]]
        for first, last in _docstrings(ast.parse(text), rows):
            rows[first:last] = [""] * (last - first)
        return "\n".join(filter(None, map(str.rstrip, rows))).encode()
    return data


def _docstrings(tree: ast.Module, rows: list[str]) -> Iterable[tuple[int, int]]:
    """The rows of each that has them to itself."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.end_lineno:
            before, after = rows[node.lineno - 1][: node.col_offset], rows[node.end_lineno - 1].encode()
            if not (before.strip() or after[node.end_col_offset :].strip()):
                yield node.lineno - 1, node.end_lineno
