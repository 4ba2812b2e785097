"""A failure in plain words, for someone who has not seen the judge."""

import re
import shlex
from contextlib import suppress

from arena.outcomes.result import Result

_FOLDERS = re.compile(r"""(?<=["'])/[^"'\n]+/|(?<![^\s(=])(?:/[^\s/]+)+/""")  # of a quoted or a bare absolute path
_BY_CODE = {
    "mismatch": "An output differs from the reference's by more than the tolerance.",
    "bias": "Each value is near enough, but together they lean one way or are too noisy.",
    "impossible-draw": "It drew a token that the problem rules out. No such draw is tolerated.",
    "wrong-frequency": "Some tokens came up too often or too seldom. Chance does that once in a million verdicts.",
    "dependent-draws": "Its draws are not independent. Chance does that once in a million verdicts.",
    "false-predicate": "Several answers are right here, and this is none of them.",
    "out-of-bounds": "It read or wrote memory outside a tensor.",
    "no-own-kernel": "This problem asks for a kernel that the entry's own files define.",
    "changed-input": "It wrote to memory that it must leave alone.",
}
_BY_STATUS = {
    "incorrect": "Its answer is wrong.",
    "violation": "It broke a rule of the arena.",
    "error": "It raised an error, crashed or did not load.",
    "timeout": "It ran past a time limit.",
}


def meaning(result: Result) -> str:
    words = _BY_CODE.get(result.failure.code if result.failure else "", _BY_STATUS.get(result.status, ""))
    if result.failure and result.failure.code in ("mismatch", "bias"):
        tolerance = result.failure.place.get("tolerance")
        if not isinstance(tolerance, int | float):
            return f"{words} This record does not hold the tolerance; the problem's checks state it."
        return f"{words} The tolerance there is {f'±{tolerance:.2g}' if tolerance else '0: it must match exactly'}."
    return words


def command(result: Result) -> str:
    """To be run in the workspace, wherever that now lies."""
    with suppress(ValueError, IndexError):
        words = shlex.split(result.failure.command if result.failure else "")
        words[words.index("--solution") + 1] = result.source
        if "--workspace" in words:
            del words[(at := words.index("--workspace")) : at + 2]
        return shlex.join(words)
    return ""


def without_folders(printed: str) -> str:
    """For publishing: a path on the judge's machine may name a person or a private project."""
    return _FOLDERS.sub(".../", printed)
