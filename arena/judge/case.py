"""What the reference says about one workload. Any fault in here is the reference's, not a solution's."""

import math
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from inspect import signature
from statistics import fmean
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from arena.checks import tensors
from arena.checks.support import Support
from arena.describe.problem import Problem, Workload
from arena.errors import ArenaError, HarnessError, Verdict
from arena.execute.inputs import Inputs, InputSets, call, duplicate, fingerprint
from arena.protocol import Cost, Law, Match, View

POOL = range(4)  # the input sets that every solution meets


class Expectation(NamedTuple):
    """Of one input set."""

    matches: list[Match]
    laws: list[tuple[View, Support]]
    fingerprint: int
    cost: Cost


@contextmanager
def blaming_reference(problem: Problem, doing: str) -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except (ArenaError, Verdict):
        raise
    except torch.OutOfMemoryError:
        raise Verdict("skipped", "no-memory", "the inputs do not fit in memory") from None
    except (Exception, SystemExit) as error:
        folder = str(problem.reference.parent)
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)]
        where = f"{own[-1].filename}, line {own[-1].lineno}" if own else problem.reference
        raise HarnessError(f"{where}: the reference failed {doing}: {type(error).__name__}: {error}") from error


def stated_claims(problem: Problem, reference: ModuleType, inputs: Inputs) -> list[Match | Law]:
    """`expect` may return one claim or several."""
    claims = call(problem, reference.expect, inputs)
    return [claims] if isinstance(claims, Match | Law) else list(claims)


class Case:
    def __init__(self, problem: Problem, reference: ModuleType, workload: Workload, seed: int, device: str) -> None:
        self.problem, self.reference, self.workload, self.seed, self.device = problem, reference, workload, seed, device
        self.expectations: dict[int, Expectation] = {}
        self.floors_us: list[float] = []
        self._sets: InputSets | None = None
        self.outputs: dict[str, tuple[torch.dtype, tuple[int, ...]]] = {}

    def _blaming(self) -> Any:
        return blaming_reference(self.problem, f"on {self.workload.name}")

    @property
    def sets(self) -> InputSets:
        if self._sets is None:
            self._sets = InputSets(self.problem, self.reference, self.workload, self.seed, self.device)
            self.outputs = self._sets.outputs
        return self._sets

    @property
    def output_bytes(self) -> int:
        return sum(dtype.itemsize * math.prod(shape) for dtype, shape in self.outputs.values())

    @property
    def cost(self) -> Cost:
        costs = [self.expectations[number].cost for number in POOL]
        return Cost(fmean(cost.bytes for cost in costs), fmean(cost.flops for cost in costs))

    def prepare(self, numbers: Sequence[int]) -> None:
        with self._blaming():
            for number in sorted(set(numbers) - self.expectations.keys()):
                self.expectations[number] = self._expect(self.sets.make(number))

    def release(self, keep_bytes: int) -> int:
        """Frees the inputs. Keeps the pool's expectations for the next solution if they fit, and returns their size."""
        kept = {number: found for number, found in self.expectations.items() if number in POOL}
        size = sum(match.expected.nbytes for found in kept.values() for match in found.matches)
        size += sum(65 * len(support.keys) for found in kept.values() for _, support in found.laws)
        self._sets, self.expectations = None, kept if size <= keep_bytes else {}
        return size if self.expectations else 0

    def require_repeatable(self, number: int) -> None:
        with self._blaming():
            self._sets = None
            if fingerprint(self.sets.make(number)) != self.expectations[number].fingerprint:
                raise ValueError("make_inputs must take all its randomness from `rng`, and initialise all memory")

    def try_advance(self, outputs: dict[str, Tensor]) -> None:
        with self._blaming():
            self.sets.first | self.reference.advance(self.sets.first, outputs)

    def view(self, view: View, outputs: dict[str, Tensor]) -> Tensor:
        if isinstance(view, str):
            return outputs[view]
        with self._blaming():
            arguments = {name: outputs[name] for name in signature(view).parameters if name in outputs}
            try:
                return view(**arguments)
            except ValueError as error:
                raise Verdict("incorrect", "malformed-output", str(error)) from None

    def _expect(self, inputs: Inputs) -> Expectation:
        made = fingerprint(inputs)
        with torch.device(self.device):
            if hasattr(self.reference, "cost"):
                cost = call(self.problem, self.reference.cost, inputs)
            else:
                read = [value.nbytes for value in inputs.values() if isinstance(value, Tensor)]
                cost = Cost(sum(read) + self.output_bytes)
            inputs = inputs | {name: duplicate(inputs[name]) for name in self.problem.inputs_with("inplace")}
            stated = hasattr(self.reference, "expect")
            claims = stated_claims(self.problem, self.reference, inputs) if stated else self._match_run(inputs)
        if not claims or not isinstance(cost, Cost) or not all(isinstance(claim, Match | Law) for claim in claims):
            raise TypeError("`expect` must return Match or Law claims, and `cost` a Cost")
        for claim in claims:
            if isinstance(claim.view, str) and claim.view not in self.outputs:
                raise ValueError(f"{claim.view!r} is no output")
            if isinstance(claim, Match) and claim.expected.isnan().any():
                raise ValueError("its expected value holds NaN")
        # An expected value may be a view of the inputs, which would then never be freed.
        matches = [replace(claim, expected=claim.expected.clone()) for claim in claims if isinstance(claim, Match)]
        return Expectation(
            matches, [(claim.view, Support(claim)) for claim in claims if isinstance(claim, Law)], made, cost
        )

    def _match_run(self, inputs: Inputs) -> list[Match]:
        """Runs the reference in float64 too, so that a more accurate solution is not held to its rounding errors."""
        plain = self._run({name: duplicate(value) for name, value in inputs.items()})
        try:
            wide = self._run({name: _widened(value) for name, value in inputs.items()})
        except (RuntimeError, TypeError, ValueError, AssertionError):  # it insists on its declared dtypes
            wide = plain
        return [tensors.claim(name, dtype, plain[name], wide[name]) for name, (dtype, _) in self.outputs.items()]

    def _run(self, inputs: Inputs) -> dict[str, Tensor]:
        returned = call(self.problem, self.reference.run, inputs)
        values = returned if isinstance(returned, tuple | list) else [returned]
        return inputs | (dict(zip(self.sets.returned, values, strict=True)) if self.sets.returned else {})


def _widened(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.to(torch.float64 if value.is_floating_point() else value.dtype, copy=True)
