"""Proves GPU kernels right or wrong, times them and ranks them.

The names here and in `arena.protocol` are public. Every other module is internal.
"""

from arena.api import check, leaderboard, problems, run
from arena.errors import ArenaError, HarnessError, UsageError
from arena.ranking import Board, Entry
from arena.result import Result

__all__ = [
    "ArenaError",
    "Board",
    "Entry",
    "HarnessError",
    "Result",
    "UsageError",
    "check",
    "leaderboard",
    "problems",
    "run",
]
