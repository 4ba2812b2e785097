"""Proves GPU kernels right or wrong, times them and ranks them.

The names here and in `arena.protocol` are public. Every other module is internal.
"""

from arena.api import Judge, check, leaderboard, problems, run
from arena.errors import ArenaError, HarnessError, UsageError
from arena.ranking import Board, Entry
from arena.result import Result
from arena.tools.best import load
from arena.tools.recorder import record

__all__ = [
    "ArenaError",
    "Board",
    "Entry",
    "HarnessError",
    "Judge",
    "Result",
    "UsageError",
    "check",
    "leaderboard",
    "load",
    "problems",
    "record",
    "run",
]
