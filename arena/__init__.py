"""Proves GPU kernels right or wrong, times them and ranks them.

The names here, in `arena.protocol`, in `arena.kernels` and in `arena.kernels.launch` are public. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arena.api import Judge, check, evaluate, leaderboard, problems, run
    from arena.boards.ranking import Board, Entry
    from arena.boards.table import results
    from arena.errors import ArenaError, HarnessError, UsageError
    from arena.generation import use_sampler
    from arena.result import Result
    from arena.tools.best import load
    from arena.tools.comparison import Comparison, compare
    from arena.tools.evaluation import Evaluation
    from arena.tools.profiling import Profile, profile
    from arena.tools.recorder import record

__all__ = [
    "ArenaError",
    "Board",
    "Comparison",
    "Entry",
    "Evaluation",
    "HarnessError",
    "Judge",
    "Profile",
    "Result",
    "UsageError",
    "check",
    "compare",
    "evaluate",
    "leaderboard",
    "load",
    "problems",
    "profile",
    "record",
    "results",
    "run",
    "use_sampler",
]

# Each is imported at its first use, so that an engine that wants only the kernels loads none of them.
_HOMES = {
    **dict.fromkeys(["Judge", "check", "evaluate", "leaderboard", "problems", "run"], "api"),
    **dict.fromkeys(["ArenaError", "HarnessError", "UsageError"], "errors"),
    **dict.fromkeys(["Board", "Entry"], "boards.ranking"),
    **dict.fromkeys(["Comparison", "compare"], "tools.comparison"),
    **dict.fromkeys(["Profile", "profile"], "tools.profiling"),
    "Evaluation": "tools.evaluation",
    "Result": "result",
    "results": "boards.table",
    "load": "tools.best",
    "record": "tools.recorder",
    "use_sampler": "generation",
}


def __getattr__(name: str) -> Any:
    if name in ("kernels", "protocol"):
        return import_module(f"arena.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'arena' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"arena.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
