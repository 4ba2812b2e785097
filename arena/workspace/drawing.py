"""Draws workloads from a definition's ranges. The seed and a draw's number settle it."""

import itertools
import random
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from arena.outcomes.errors import UsageError
from arena.workspace import ranges, sizes
from arena.workspace.problem import CPU_INPUT_BYTES, MAX_WHOLE_OUTPUT_BYTES, Problem, Ranges, Workload

VARIANTS = 4  # of the varying values; input sets take them in turn
ATTEMPTS = 2000  # to find sizes within the limit


def draws(problem: Problem, family: Workload, seed: int, hardware: str) -> Iterator[Workload]:
    """Without end. Every other one has the sizes of a timed workload, until each that fits has had its turn."""
    assert family.ranges
    rng = random.Random(f"{seed} {family.name}")
    picker, written = ranges.Picker(rng), family.ranges
    listed = [workload for workload in problem.workloads.values() if not workload.ranges]
    timed = [workload for workload in listed if workload.kind == "timed"]
    largest = max((_weight(problem, written, w.values) for w in timed or listed), default=0)
    limit = CPU_INPUT_BYTES if hardware == "cpu" else max(largest, CPU_INPUT_BYTES)
    free = [key for key in written.values if problem.is_size(key)]
    anchors = [{key: workload.values[key] for key in free if key in workload.values} for workload in timed]
    anchors = [dict(items) for items in dict.fromkeys(tuple(anchor.items()) for anchor in anchors) if items]
    rng.shuffle(anchors)

    def settled(picked: dict[str, Any]) -> dict[str, Any]:
        values = family.values | picked
        for key in picked:
            if span := ranges.parse(written.values[key]):
                step = values[span.step] if isinstance(span.step, str) else span.step
                values[key] += -values[key] % step if step > 1 else 0
        for key, text in written.derived.items():
            values[key] = sizes.value(text, values)
        return values

    def fits(picked: dict[str, Any]) -> bool:
        values = settled(picked)
        small_outputs = problem.output_bytes(values) <= MAX_WHOLE_OUTPUT_BYTES
        return small_outputs and _weight(problem, written, values) <= limit

    def within_limit(picked: dict[str, Any]) -> dict[str, Any]:
        """Smaller in one size at a time, so that the others can stay large."""
        for key in rng.choices(free, k=ATTEMPTS) if free and not fits(picked) else ():
            picked[key] = min(picked[key], picker.pick(key, written.values[key]))
            if fits(picked):
                break
        return picked

    for number in itertools.count():
        picked = {key: picker.pick(key, each) for key, each in written.values.items()}
        try:
            while number % 2 and anchors:
                if fits(anchored := picked | anchors.pop()):
                    picked = anchored
                    break
            values = settled(within_limit(picked))
            problem.require_whole_sizes(values)
        except ValueError as error:
            raise UsageError(f"{problem.file}: drawn.{family.name}: {error}") from None
        variants = [{key: picker.pick(key, each) for key, each in written.varying.items()} for _ in range(VARIANTS)]
        variants = variants if written.varying else []
        name = f"{family.name}/{number}"
        yield replace(family, name=name, values=values, variants=variants, number=number, ranges=None, only=None)


def draw(problem: Problem, family: Workload, seed: int, hardware: str, number: int) -> Workload:
    return next(itertools.islice(draws(problem, family, seed, hardware), number, None))


def shown(drawn: Workload) -> dict[str, Any]:
    return drawn.values | ({"varying": drawn.variants} if drawn.variants else {})


def _weight(problem: Problem, written: Ranges, values: dict[str, Any]) -> float:
    work = sizes.fraction(written.work, dict.fromkeys(sizes.names(written.work), 1) | values)
    return problem.input_bytes(Workload("", "check", values)) + float(work)
