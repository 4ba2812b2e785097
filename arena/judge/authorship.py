"""Which of a solution's kernels are its own: those that its files define. All others come from a library."""

import re
from collections.abc import Iterator
from pathlib import Path

from arena.judge.workers import Workers
from arena.outcomes.errors import Fault
from arena.outcomes.result import Kernels
from arena.workspace import staleness

MOST_NAMES, MOST_SOURCE_BYTES = 32, 8 << 20

_IN_CUDA = re.compile(r"__global__([^;{]{1,4000})")
_CALLED = re.compile(r"\b(?!__)([A-Za-z_]\w*)\s*\(")
# Triton, the CuTe DSL, TileLang, Numba and Helion all mark a kernel with a decorator.
_IN_PYTHON = re.compile(r"^[ \t]*@[\w.]*(?:jit|kernel|prim_func)\b[^:]{0,2000}?\bdef (\w+)", re.MULTILINE)
_FROM_TORCH = re.compile(r"_ZN2at|triton_(poi|red|per|tem|for|spl)_")
_FOR_A_CPU = re.compile(r"\bload_inline\(|#include\s*[<\"]")


def kernels(workers: Workers, launched: list[str] | None, interpreted: bool) -> Kernels:
    """Where its launches are not known, all that it defines count, as far as they could have run."""
    texts = dict(_sources(workers))
    in_cuda = {name for text in texts.values() for head in _IN_CUDA.findall(text) for name in _CALLED.findall(head)[:1]}
    in_python = {name for text in texts.values() for name in _IN_PYTHON.findall(text)}
    if launched is not None:
        own = [name for name in launched if _is_defined(name, in_cuda, in_python)]
        found = list(map(_demangled, own)), [_demangled(name) for name in launched if name not in own]
    elif workers.device == "cpu":
        compiled = [name for name, text in texts.items() if _FOR_A_CPU.search(text)]
        found = sorted(in_python) * interpreted + compiled, []
    else:
        found = sorted(in_cuda | in_python), []
    if workers.job.problem.needs_own_kernel and not found[0]:
        uses = f"it launches only {', '.join(found[1][:3])}" if found[1] else "it runs none"
        raise Fault("violation", "no-own-kernel", f"this problem asks for a kernel of the solution's own, and {uses}")
    return Kernels(*([name[:200] for name in dict.fromkeys(names)][:MOST_NAMES] for names in found))


def _sources(workers: Workers) -> Iterator[tuple[str, str]]:
    """The library's files are those of a solution that names one of its backends."""
    roots = staleness.Roots(workers.job.workspace, workers.job.problem, workers.solution.folder)
    for name in workers.all_files():
        is_own = name.startswith("solution:") or (name.startswith("library:") and workers.solution.backend)
        file = roots.file_of(name) or Path()
        if is_own and file.is_file() and file.stat().st_size <= MOST_SOURCE_BYTES:
            yield name.partition(":")[2], file.read_text(errors="replace")


def _is_defined(symbol: str, in_cuda: set[str], in_python: set[str]) -> bool:
    if _FROM_TORCH.match(symbol):
        return False
    if symbol.startswith("_Z"):
        return not in_cuda.union(in_python).isdisjoint(_parts(symbol))
    return symbol in in_cuda or any(f"_{name}_" in f"_{symbol}_" for name in in_python)


def _demangled(symbol: str) -> str:
    return "::".join(part for part in _parts(symbol) if not part.startswith("_GLOBAL__N")) or symbol


def _parts(symbol: str) -> Iterator[str]:
    """The namespaces and the name in a C++ symbol. A whole demangler is not safe on a stranger's text."""
    start = re.match(r"_Z(N?)L?", symbol)
    rest = symbol[start.end() :] if start else ""
    while start and (length := re.match(r"L?(\d{1,4})", rest)):
        yield rest[length.end() :][: int(length[1])]
        rest = rest[length.end() + int(length[1]) :] if start[1] else ""
