"""What a drawn workload may take: `1..256`, `8..8192 by 8`, `{any: [a, b]}`, or a list of those.

Values are dealt without replacement, so that a few draws already show every choice and every part of a range.
"""

import math
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from arena.workspace import yamlfile

_RANGE = re.compile(r"([-+\d][^ ]*?) *\.\. *([-+\d][^ ]*)(?: +by +(\w+))?")
_PARTS = ("least", "most", "power of two", "small", "small", "anywhere", "anywhere")


class Range(NamedTuple):
    low: float
    high: float
    step: int | str  # a number, or the key whose value it is


def parse(written: Any) -> Range | None:
    found = _RANGE.fullmatch(written) if isinstance(written, str) else None
    if not found:
        return None
    low, high, step = map(yamlfile.literal, found.groups(default="1"))
    if {type(low), type(high)} - {int, float} or not -math.inf < low <= high < math.inf:
        raise ValueError(f"{written!r} is no range: expected LOW..HIGH, with the smaller number first")
    if found[3] and (float in (type(low), type(high), type(step)) or not step):
        raise ValueError(f"{written!r}: `by` needs whole numbers, and a step of 1 or more")
    return Range(low, high, step)


def alternatives(written: Any) -> Iterator[Any]:
    """Every plain value and range in it."""
    if isinstance(written, dict):
        if list(written) != ["any"] or not isinstance(written["any"], list) or not written["any"]:
            raise ValueError("expected a choice such as {any: [1, 2]}")
        written = written["any"]
    if isinstance(written, list):
        for item in written:
            yield from alternatives(item)
    else:
        yield parse(written) or written


def is_fixed(written: Any) -> bool:
    if isinstance(written, list):
        return all(map(is_fixed, written))
    return not isinstance(written, dict) and not parse(written)


class Picker:
    """Every choice is tried before any repeats."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self._untried: dict[str, list[Any]] = {}

    def pick(self, key: str, written: Any) -> Any:
        """A step is left to the caller, since it may be another key's value."""
        if isinstance(written, list):
            return [self.pick(key, item) for item in written]
        if isinstance(written, dict):
            return self.pick(key, self._next_of(f"{key} {written}", written["any"]))
        if span := parse(written):
            return self._within(span.low, span.high, self._next_of(f"{key} {written}", _PARTS))
        return written

    def _next_of(self, pool: str, choices: Sequence[Any]) -> Any:
        if not self._untried.get(pool):
            self._untried[pool] = self._rng.sample(choices, len(choices))
        return self._untried[pool].pop()

    def _within(self, low: float, high: float, part: str) -> float:
        whole = isinstance(low, int) and isinstance(high, int)
        if part in ("least", "most"):
            found = low if part == "least" else high
        elif part == "anywhere" or low < 0 or (low == 0 and not whole) or high == 0:
            found = self._rng.uniform(low, high)
        else:
            exponent = self._rng.uniform(math.log2(low or 1), math.log2(high))
            # Kernels change their path at a power of two.
            near_power = whole and part == "power of two"
            found = 2 ** round(exponent) + self._rng.choice((-1, 0, 1)) if near_power else 2**exponent
        return min(max(round(found), low), high) if whole else float(min(max(float(f"{found:.3g}"), low), high))
