"""Proves GPU kernels right or wrong, times them and ranks them.

The names here, in `arena.testing`, `arena.protocol`, `arena.kernels` and `arena.kernels.launch` are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arena.api.candidates import Judge, evaluate
    from arena.api.listings import leaderboard, problems
    from arena.api.runs import check, run
    from arena.boards.ranking import Board, Entry
    from arena.boards.table import results
    from arena.inspecting.comparison import Comparison, compare
    from arena.inspecting.evaluation import Evaluation
    from arena.inspecting.history import Attempt
    from arena.inspecting.profiling import Profile, profile
    from arena.models.applying import apply
    from arena.models.capturing import capture
    from arena.models.generation import use_sampler
    from arena.models.loading import load
    from arena.models.recorder import record
    from arena.outcomes.errors import ArenaError, HarnessError, UsageError
    from arena.outcomes.result import Result

__all__ = [
    "ArenaError",
    "Attempt",
    "Board",
    "Comparison",
    "Entry",
    "Evaluation",
    "HarnessError",
    "Judge",
    "Profile",
    "Result",
    "UsageError",
    "apply",
    "capture",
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
    **dict.fromkeys(["Judge", "evaluate"], "api.candidates"),
    **dict.fromkeys(["leaderboard", "problems"], "api.listings"),
    **dict.fromkeys(["check", "run"], "api.runs"),
    **dict.fromkeys(["ArenaError", "HarnessError", "UsageError"], "outcomes.errors"),
    **dict.fromkeys(["Board", "Entry"], "boards.ranking"),
    **dict.fromkeys(["Comparison", "compare"], "inspecting.comparison"),
    **dict.fromkeys(["Profile", "profile"], "inspecting.profiling"),
    "Evaluation": "inspecting.evaluation",
    "Attempt": "inspecting.history",
    "apply": "models.applying",
    "capture": "models.capturing",
    "Result": "outcomes.result",
    "results": "boards.table",
    "load": "models.loading",
    "record": "models.recorder",
    "use_sampler": "models.generation",
}


def __getattr__(name: str) -> Any:
    if name in ("kernels", "protocol", "testing"):
        return import_module(f"arena.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'arena' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"arena.{_HOMES[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
