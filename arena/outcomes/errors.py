"""What can go wrong, sorted by whose fault it is."""

import difflib
import logging
from collections.abc import Iterable

from arena.outcomes.result import Draws, FailedStatus, Phase, Place

log = logging.getLogger("arena")

warned: set[str] = set()


class ArenaError(Exception):
    exit_code: int


class UsageError(ArenaError):
    """A wrong argument or a bad file."""

    exit_code = 2


class HarnessError(ArenaError):
    """A fault of the arena or of a reference. No solution is to blame."""

    exit_code = 3


class Fault(Exception):
    """Ends the judging of one solution on one workload."""

    phase: Phase | None = None  # the innermost that it was raised in
    draws: Draws | None = None  # the frequencies that show it
    log = ""  # what the solution printed

    def __init__(
        self, status: FailedStatus, code: str, reason: str, place: Place | None = None, traceback: str = ""
    ) -> None:
        super().__init__(reason)
        self.status, self.code, self.reason, self.place, self.traceback = status, code, reason, place or {}, traceback


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that does not exist."""
    name = name[:200]  # the search below is quadratic
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0)
    hint = f"the nearest is {by_lower_case[nearest[0]]!r}" if nearest else "there are none"
    return f"unknown {kind} {name!r}; {hint}"


def warn_once(message: str) -> None:
    """For a bad file that is passed over. One command may meet it many times."""
    if message not in warned:
        warned.add(message)
        log.warning("%s", message)
