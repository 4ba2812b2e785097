"""Expected values from a function: its own answer, its answer in float64, and how far honest arithmetic may stray."""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from arena.checks import tensors
from arena.checks.tensors import Expected
from arena.judge.widening import NUDGE, Roundings, in_float64
from arena.tensors.dtypes import numbers
from arena.tensors.inputs import Inputs, duplicate

Outputs = dict[str, Tensor]
Run = Callable[[Inputs], Outputs]

HARD_SLACK = 4  # times the usual tolerance. On a constant row all roundings go one way, and never average out
MOST_SENSITIVITY = 0.05  # of an output, to a rounding of the inputs, on a hard set that is kept


def holds_nan(tensor: Tensor) -> bool:
    values = numbers(tensor)
    return values.is_floating_point() and values.numel() > 0 and bool(values.amax().isnan())


def expected_of(run: Run, inputs: Inputs, inplace: Collection[str], widen: bool = True) -> dict[str, Expected]:
    plain, roundings = run({name: duplicate(value) for name, value in inputs.items()}), Roundings()
    wide_run = _in_float64(run, inputs, plain)
    wide = (widen and wide_run(inputs, roundings)) or plain
    nudged = [wide_run(inputs, Roundings(1 + sign * NUDGE)) or wide for sign in (-1, 1)] if roundings.seen else []
    has_float8 = any(value.dtype in tensors.FLOAT8_STEPS for value in plain.values())
    shaken = wide_run(_shaken(inputs, lambda x: 2**-7 * x * _signs(x)), None) if widen and has_float8 else None
    found = {}
    for name, own in plain.items():
        is_exact = wide[name].shape == own.shape and not holds_nan(wide[name])
        found[name] = Expected(
            wide[name] if is_exact else own,
            own,
            near_halves=tuple(other[name] for other in nudged if is_exact and other[name].shape == own.shape),
            before=inputs[name].clone() if name in inplace and is_exact and own.is_floating_point() else None,
            may_cancel=not (shaken and is_exact and tensors.within_a_step(shaken[name], wide[name])),
        )
    return found


def on_hard_inputs(run: Run, inputs: Inputs, usual: dict[str, Expected]) -> dict[str, Expected] | None:
    """Only gross errors count here. None unless the function itself is finite and well-conditioned on these inputs.

    `usual` is for ordinary inputs, with any tolerance that the definition states.
    """
    try:
        plain, roundings = run({name: duplicate(value) for name, value in inputs.items()}), Roundings()
    except (RuntimeError, ValueError, AssertionError, IndexError):  # they lie outside its domain
        return None
    wide_run = _in_float64(run, inputs, plain)
    # A kernel may round once more, which treats equal values alike. It may also break a tie either way.
    changes: list[Callable[..., Tensor]] = [
        lambda x: torch.finfo(x.dtype).eps / 2 * x.double() * (x.double() * 1e6).sin().sign()
    ]
    changes += [lambda x, sign=sign: sign * (2**-23 * x.double().abs() + 1e-30) * _signs(x) for sign in (-1, 1)]
    wide, others = wide_run(inputs, roundings), [wide_run(_shaken(inputs, change), None) for change in changes]
    if wide is None or None in others:
        return None
    found = {}
    for name, own in plain.items():
        answers = [own, *(other[name] for other in others if other)]
        if any(answer.shape != wide[name].shape for answer in answers):
            return None
        allowed = _allowed_on_hard(numbers(wide[name]).double(), answers, usual[name], roundings.seen)
        if allowed is None:
            return None
        found[name] = Expected(wide[name], own, atol=allowed, rtol=0, outliers=usual[name].outliers)
    return found


def _allowed_on_hard(exact: Tensor, answers: list[Tensor], usual: Expected, is_rounded: bool) -> Tensor | None:
    dtype = answers[0].dtype
    spread = torch.stack([(numbers(answer).double() - exact).abs() for answer in answers]).amax(0)
    if not (spread.isfinite().all() and exact.numel()) or exact.shape != answers[0].shape:
        return None
    if not dtype.is_floating_point:
        return None if spread.max() > is_rounded else torch.full_like(exact, max(is_rounded, usual.stated_atol))
    if dtype not in tensors.TOLERANCES:
        return None
    # Beside a tiny result, a formula such as exp(x) - 1 keeps the absolute error that it has on ordinary inputs.
    usual_scale = float(numbers(usual.values).double().nan_to_num(0, 0, 0).square().mean().sqrt())
    info, size = torch.finfo(dtype), exact.abs() + tensors.row_scale(exact)
    least = usual_scale * min(max(info.eps, 2e-6), 2**-7) + info.smallest_normal * info.eps
    if (spread > max(MOST_SENSITIVITY, 2 * info.eps) * size + least).any():
        return None
    growth = max(float(exact.square().mean().sqrt()) / usual_scale, 1) if usual_scale else 1
    stated = usual.stated_atol * growth + (usual.rtol or 0) * size
    by_dtype = min(HARD_SLACK * tensors.TOLERANCES[dtype], max(tensors.TOLERANCES[dtype], 0.05)) * size
    return by_dtype + stated + least + 4 * spread + 4 * tensors.row_scale(spread)


def _in_float64(run: Run, inputs: Inputs, plain: Outputs) -> Callable[[Inputs, Roundings | None], Outputs | None]:
    declared = {value.dtype for value in (*inputs.values(), *plain.values()) if isinstance(value, Tensor)}
    return lambda given, roundings: in_float64(run, given, declared, roundings)


def _shaken(inputs: Inputs, change: Callable[..., Tensor]) -> Inputs:
    floats = {n: x for n, x in inputs.items() if isinstance(x, Tensor) and x.is_floating_point() and x.itemsize > 1}
    return inputs | {name: x.double() + change(x).double().nan_to_num(0, 0, 0) for name, x in floats.items()}


def _signs(like: Tensor) -> Tensor:
    """Random sizes from 1/2 to 1, of either sign. The same at every call."""
    noise = torch.rand(like.shape, generator=torch.Generator(like.device).manual_seed(like.numel()), device=like.device)
    return noise - (noise < 0.5).float()
