"""The judge's checks as assertions, for any test. They run in the caller's process, and need no workspace."""

import inspect
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_unflatten

from arena.checks import budget, tensors
from arena.execute.calls import check_form
from arena.judge import expecting
from arena.outcomes.errors import Fault
from arena.protocol import Law
from arena.tensors.dtypes import bits
from arena.tensors.guard_zones import GuardedAllocations, Zone, may_guard_allocations
from arena.tensors.inputs import Inputs, duplicate, layout, on_storage, raw

__all__ = ["assert_matches", "assert_samples"]

MATCH_CALLS = 3
FEWEST_CALLS, MOST_CALLS, WANTED_DRAWS = 256, 2048, 1 << 14


def assert_matches(
    candidate: Callable[..., Any], reference: Callable[..., Any], /, *inputs: Any, **keyword_inputs: Any
) -> None:
    """In each of several calls, the candidate returns what the reference does, and changes only what that changes."""
    __tracebackhide__ = True
    arguments = _Arguments(reference, inputs, keyword_inputs)
    given = arguments.given
    with torch.no_grad(), _as_assertion():
        after = {name: duplicate(value) for name, value in given.items()}
        returned = arguments.call(reference, after)
        inplace = [name for name in arguments.tensors if not torch.equal(raw(after[name]), raw(given[name]))]
        forms = returned | {name: after[name] for name in inplace}
        if not forms:
            raise ValueError("the reference returns nothing and changes nothing, so there is nothing to compare")

        def run(values: Inputs) -> dict[str, Tensor]:
            return arguments.call(reference, values) | {name: values[name] for name in inplace}

        expected = expecting.expected_of(run, given, inplace)
        if spoilt := [name for name, own in expected.items() if expecting.holds_nan(own.values)]:
            raise ValueError(f"the reference's {spoilt[0]} holds NaN, which matches nothing")
        for number in range(MATCH_CALLS):
            # The first call may compile, which a dispatch mode would prevent.
            guarded = GuardedAllocations() if number == 1 and may_guard_allocations() else None
            with _in_call(number), guarded or nullcontext():
                found = arguments.call(candidate, arguments.refilled())
            with _in_call(number):
                if returned and found.keys() != returned.keys():
                    reason = f"it returned {', '.join(found) or 'nothing'}, not {', '.join(returned)}"
                    raise Fault("incorrect", "wrong-count", reason)
                found |= {name: arguments.values[name] for name in inplace}
                arguments.require_intact(inplace)
                if guarded:
                    guarded.require_intact(found)
                for name, like in forms.items():
                    check_form(name, found[name], like.dtype, tuple(like.shape), like.device)
                    tensors.compare(name, found[name], expected[name])


def assert_samples(
    candidate: Callable[..., Any], probabilities: Tensor, /, *inputs: Any, **keyword_inputs: Any
) -> None:
    """The candidate returns ids [rows] or [rows, samples]. They must be independent draws from each row's law.

    `probabilities` is [rows, ids], or one row for all. A right sampler fails once in a million runs.
    """
    from arena.checks.sampler import Sample  # SciPy is slow to import
    from arena.checks.support import Support

    __tracebackhide__ = True
    if probabilities.ndim not in (1, 2):
        raise ValueError(f"probabilities must have one axis or two, not {probabilities.ndim}")
    weights = probabilities.detach().reshape(-1, probabilities.shape[-1])
    support, arguments = Support(Law("output", weights)), _Arguments(candidate, inputs, keyword_inputs)
    call = arguments.bind(candidate, arguments.values)

    def drawn() -> Tensor:
        ids = torch.tensor(ids) if isinstance(ids := call(), int) else ids
        is_ids = isinstance(ids, Tensor) and ids.numel() and not ids.is_floating_point()
        if not is_ids or (probabilities.ndim == 2 and (ids.ndim not in (1, 2) or len(ids) != len(weights))):
            reason = f"it must return one tensor of integers, with a row for each of the {len(weights)} laws"
            raise Fault("incorrect", "wrong-shape", reason)
        return ids.to(weights.device, torch.int64, copy=True).reshape(len(weights), -1)

    with torch.no_grad(), _as_assertion():
        draws = [drawn()]
        arguments.require_intact([])
        calls = min(max(WANTED_DRAWS // draws[0].numel(), FEWEST_CALLS), MOST_CALLS)
        draws += [drawn() for _ in range(calls - 1)]
        arguments.require_intact([])
        sample = Sample({0: support}, [0] * calls, torch.stack(draws), budget.FALSE_ALARM)
        sample.require_lawful(torch.Generator(weights.device).manual_seed(secrets.randbits(62)))


class _Arguments:
    """A call's leaves by name. The candidate gets copies between guard zones, so the caller's own stay as they are."""

    def __init__(self, function: Callable[..., Any], positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        names = [f"input_{number}" for number in range(len(positional))]
        with suppress(ValueError, TypeError):  # a built-in function has no signature
            parameters = inspect.signature(function).parameters.values()
            own = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][: len(names)]
            names[: len(own)] = own
        self._count = len(positional)
        self.given, self._tree = _leaves("", dict(zip(names, positional, strict=True)) | keywords)
        self.tensors = [name for name, value in self.given.items() if isinstance(value, Tensor)]
        self.given |= {name: self.given[name].detach() for name in self.tensors}
        self._zones = {name: Zone(self.given[name].untyped_storage()) for name in self.tensors}
        self.values = self.given | {
            name: on_storage(self.given[name], self._zones[name].storage) for name in self.tensors
        }

    def refilled(self) -> Inputs:
        for name, zone in self._zones.items():
            zone.storage.copy_(self.given[name].untyped_storage())
        return self.values

    def bind(self, function: Callable[..., Any], values: Inputs) -> Callable[[], Any]:
        named = list(tree_unflatten(list(values.values()), self._tree).items())
        return partial(function, *(value for _, value in named[: self._count]), **dict(named[self._count :]))

    def call(self, function: Callable[..., Any], values: Inputs) -> dict[str, Tensor]:
        returned = self.bind(function, values)()
        leaves = _leaves("output", tuple(returned) if isinstance(returned, tuple | list) else returned)[0]
        return {name: torch.as_tensor(value).detach() for name, value in leaves.items() if value is not None}

    def require_intact(self, inplace: list[str]) -> None:
        for name, zone in self._zones.items():
            value, source = self.values[name], self.given[name]
            if name in inplace and layout(value) == layout(source):
                bits(source := duplicate(source)).copy_(bits(value))
            if layout(value) != layout(source) or not torch.equal(raw(value), raw(source)):
                what = "wrote beside" if name in inplace else "changed"
                raise Fault("violation", "changed-input", f"it {what} its input {name}")
            zone.require_intact(name, value)


def _leaves(prefix: str, tree: Any) -> tuple[dict[str, Any], Any]:
    leaves, structure = tree_flatten_with_path(tree)
    return {re.sub(r"\W+", ".", prefix + keystr(path)).strip("."): leaf for path, leaf in leaves}, structure


@contextmanager
def _in_call(number: int) -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        fault.reason += f" (in call {number + 1} on the same inputs)" * bool(number)
        raise


@contextmanager
def _as_assertion() -> Iterator[None]:
    __tracebackhide__ = True
    try:
        yield
    except Fault as fault:
        raise AssertionError(fault.reason) from None
