"""`--set`: values that override those of every workload. Several values for one key make a sweep."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from arena.outcomes.errors import UsageError, unknown
from arena.outcomes.result import Setting, Settings
from arena.workspace import ranges, standalone, yamlfile
from arena.workspace.problem import MAX_INPUT_BYTES, OPTIONS, Problem

MAX_POINTS = 256

Sweep = Mapping[str, Setting | Sequence[Setting]]


def parse(pairs: Sequence[str]) -> dict[str, list[Setting]]:
    """From words such as `batch_size=1,2,4`."""
    found: dict[str, list[Setting]] = {}
    for pair in pairs:
        key, _, listed = (part.strip() for part in pair.partition("="))
        words = [word.strip() for word in listed.split(",")]
        try:
            if not all(words):
                raise ValueError("expected KEY=VALUE, or several values with commas")
            values = yamlfile.literal(words)
        except ValueError as error:
            raise UsageError(f"--set {pair}: {error}") from None
        if found.setdefault(key, values) != values:
            raise UsageError(f"--set {key}: given twice, with different values; a sweep is {key}=1,2,4")
    return found


def points(sweep: Sweep | None) -> list[Settings]:
    """Every combination."""
    listed: dict[str, list[Any]] = {
        key: list(values) if isinstance(values, list | tuple | range) else [values]
        for key, values in (sweep or {}).items()
    }
    if not 0 < (count := math.prod(map(len, listed.values()))) <= MAX_POINTS:
        raise UsageError(f"--set: a sweep has 1 to {MAX_POINTS} points, not {count}")
    combinations = {repr(values): values for values in itertools.product(*listed.values())}
    return [dict(zip(listed, values, strict=True)) for values in combinations.values()]


def checked(problem: Problem, settings: Mapping[str, Any]) -> Settings:
    """Each in the type that its key has in the definition, so that `p=1` and `p=1.0` share a board."""
    found = {}
    for key, value in settings.items():
        try:
            found[key] = _typed(problem, key, value)
        except ValueError as error:
            raise UsageError(f"--set {key}: {error}") from None
    return found


def _typed(problem: Problem, key: str, value: Any) -> Setting:
    if isinstance(value, list | tuple):
        raise ValueError("only run and check can sweep; give one value")
    if type(value) not in (int, float, bool, str) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"expected a finite number or a word, not {value!r}")
    if problem.is_size(key):
        if isinstance(value, str | bool) or value % 1 or not 0 < value <= MAX_INPUT_BYTES:
            raise ValueError(f"expected a whole number from 1 to 2^40, not {value!r}")
        return int(value)
    if (spec := problem.inputs.get(key)) and spec.shape is None:
        return spec.scalar(value)
    if spec and value in spec.dtypes:
        return value
    seen = _values_by_key(problem)
    if key not in seen or key in OPTIONS:
        raise ValueError(unknown("axis or parameter", key, [*problem.axes, *seen]))
    kinds = {type(each) for each in seen[key] if each is not None}
    if type(value) is int and float in kinds and int not in kinds:
        return float(value)
    if type(value) is float and not value % 1 and int in kinds:
        return int(value)
    if kinds and type(value) not in kinds and (type(value), int in kinds) != (float, True):
        raise ValueError(f"expected a value such as {next(each for each in seen[key] if each is not None)!r}")
    return value


def _values_by_key(problem: Problem) -> dict[str, list[Any]]:
    pairs = list(standalone.parameters(problem.reference).items())
    pairs += [pair for workload in problem.workloads.values() for pair in workload.written.items()]
    found: dict[str, list[Any]] = {}
    for key, written in pairs:
        plain = [written] if isinstance(written, dict) and "any" not in written else ranges.alternatives(written)
        found.setdefault(key, []).extend(each.low if isinstance(each, ranges.Range) else each for each in plain)
    return found
