"""Gives a rival its fastest variant for each workload."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, TypeVar

from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from arena.timing.clocks import EventClock, instruments_of, typical_us

Run = Callable[..., Any]
Variant = TypeVar("Variant", bound=Hashable)

_choices = WeakTensorKeyDictionary()


def fastest(plan: Callable[[Variant], Run], variants: Sequence[Variant], buffer: Tensor) -> Run:
    """Times the variants at the first call, since a plan sees no values.

    The choice holds while `buffer` lives: a known input, which stays the same tensor throughout a workload.
    """
    key, chosen = tuple(variants), _choices.setdefault(buffer, {})
    if key in chosen or len(key) == 1:
        return plan(chosen.get(key, key[0]))
    runs = {variant: plan(variant) for variant in variants}

    def run(*inputs: Any, **options: Any) -> Any:
        if key not in chosen:
            calls = {variant: partial(runs[variant], *inputs, **options) for variant in variants}
            chosen[key] = min(variants, key=lambda variant: latency_us(calls[variant], str(buffer.device)))
        return runs[chosen[key]](*inputs, **options)

    return run


def latency_us(work: Callable[[], object], device: str = "cuda:0", calls: int = 9) -> float:
    """By the arena's clock, after a call that may compile."""
    work()
    gpu = instruments_of(device)
    assert gpu
    return typical_us(EventClock(gpu, delay_us=1500), work, calls)
