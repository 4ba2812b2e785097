"""Compares a tensor with its expected value: element by element, and then its error as a whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from arena.outcomes.errors import Fault
from arena.tensors.dtypes import bits, numbers
from arena.tensors.pieces import WHOLE, Piece

CHUNK, CPU_CHUNK = 1 << 22, 1 << 16  # values. A CPU is five times as fast when the float64 copies stay in its cache
BIAS = 0.007  # three roundings to bfloat16 of a factor that a whole row shares stay below it, and 1% does not

# Relative to |expected| plus the root mean square of its row, so that cancellation is no fault.
TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 2.5e-3,
    torch.bfloat16: 2e-2,
    torch.float8_e4m3fn: 0.13,
    torch.float8_e5m2: 0.26,
    torch.float8_e4m3fnuz: 0.13,
    torch.float8_e5m2fnuz: 0.26,
}
# For a format whose neighbours alone pass: the step relative to a value, and the least step.
FLOAT8_STEPS = {
    dtype: (torch.finfo(dtype).eps, torch.finfo(dtype).eps * torch.finfo(dtype).smallest_normal)
    for dtype in TOLERANCES
    if dtype.itemsize == 1
}
_FLOAT4_STEPS = 0.5, 0.5
MOST_OTHER_SCALES = 0.25  # the share of e8m0 scales that may be a step off
_ROUNDING = 0.21  # the root mean square of a rounding's relative error, as a share of the dtype's epsilon


@dataclass(frozen=True)
class Expected:
    """With neither `atol` nor `rtol`, the dtype sets them, and the bias too."""

    values: Tensor
    plain: Tensor | None = None  # what the reference gives in its own dtypes; it always passes
    atol: float | Tensor | None = None
    rtol: float | None = None
    bias: float | None = None
    outliers: float = 0
    cap: float | None = None
    near_halves: tuple[Tensor, ...] = ()  # what it gives if values that it rounds are a hair larger or smaller
    before: Tensor | None = None  # of an update in place
    may_cancel: bool = True  # so that a small value may carry an error of its row's size

    @property
    def stated_atol(self) -> float:
        return 0.0 if self.atol is None else float(torch.as_tensor(self.atol).max())


class _Rows(NamedTuple):
    """Some rows, in float64."""

    start: int
    got: Tensor
    wanted: Tensor
    own_error: Tensor  # the reference's
    allowed: Tensor
    changed: Tensor | bool  # by an update in place


def compare(name: str, got: Tensor, whole: Expected, piece: Piece = WHOLE) -> float | None:
    """Returns the share of its tolerance that it used, if any. NaN matches nothing, an infinity only itself."""
    dtype = got.dtype.to_real() if got.is_complex() else got.dtype
    expected, got = _as_numbers(whole, piece), numbers(got)
    by_dtype = expected.atol is None and expected.rtol is None
    if expected.near_halves:
        others = torch.stack([other.to(expected.values.dtype) for other in (expected.values, *expected.near_halves)])
        got = expected.values.where((others.amin(0) <= got) & (got <= others.amax(0)), got)
    if by_dtype and dtype == torch.float8_e8m0fnu:
        return _compare_scales(name, got, expected, whole, piece)
    if by_dtype and not got.is_floating_point():
        wrong = (got != expected.values) & (True if expected.plain is None else got != expected.plain)
        if (count := int(wrong.sum())) > expected.outliers * got.numel():
            raise _mismatch(name, got, expected, int(wrong.flatten().byte().argmax()), count, 0, whole, piece)
        return None
    bias = BIAS if by_dtype and expected.bias is None else expected.bias
    used, count, gross, first, sums = 0.0, 0, False, None, []
    for rows in _in_chunks(got, expected, dtype) if got.numel() else ():
        error = (rows.got - rows.wanted).masked_fill_(rows.got == rows.wanted, 0)
        shares = (error.abs() / rows.allowed).masked_fill_(error == 0, 0).nan_to_num_(math.inf)
        used = max(used, worst := float(shares.max()))
        if worst > 1:
            count += int((shares > 1).sum())
            never_excused = (shares > 1) & ~(error.abs() <= (1e300 if expected.cap is None else expected.cap))
            shown = never_excused if expected.outliers and never_excused.any() else shares > 1
            if first is None or (shown is never_excused and not gross):
                index = int(shown.flatten().byte().argmax())
                first = rows.start + index, float(rows.allowed.expand_as(shares).flatten()[index])
            gross |= bool(never_excused.any())
        sums += [_sums(error, rows)] if bias is not None else []
    if first and (gross or count > expected.outliers * got.numel()):
        raise _mismatch(name, got, expected, first[0], count, first[1], whole, piece)
    used = count / (expected.outliers * got.numel()) if count else used
    if sums and bias is not None:
        used = max(used, _whole_error(name, dtype, bias, *torch.stack(sums).sum(0).tolist()))
    return None if expected.rtol == 0 and isinstance(expected.atol, int) and not expected.atol else used


def within_a_step(one: Tensor, other: Tensor) -> bool:
    if one.dtype not in FLOAT8_STEPS or one.shape != other.shape:
        return False
    (relative, least), first, second = FLOAT8_STEPS[one.dtype], numbers(one), numbers(other)
    return bool(((first - second).abs() <= (relative * second.abs()).clamp(min=least)).all())


def _compare_scales(name: str, got: Tensor, expected: Expected, whole: Expected, piece: Piece) -> float:
    """Powers of two. Some may be the next one, since a scale near a boundary can fall to either side."""
    steps = (got.double().log2() - expected.values.double().log2()).abs().nan_to_num(math.inf)
    steps = steps if expected.plain is None else steps.masked_fill(got == expected.plain, 0)
    allowed_off = MOST_OTHER_SCALES * got.numel() + 2
    wrong = steps > (1 if steps.count_nonzero() <= allowed_off else 0)
    if (count := int(wrong.sum())) > expected.outliers * got.numel():
        raise _mismatch(name, got, expected, int(wrong.flatten().byte().argmax()), count, 0, whole, piece)
    return int(steps.count_nonzero()) / allowed_off


def _as_numbers(expected: Expected, piece: Piece) -> Expected:
    def cut(tensor: Tensor) -> Tensor:
        return numbers(piece.cut(bits(tensor)).view(tensor.dtype))

    values, atol = cut(expected.values), expected.atol
    if isinstance(atol, Tensor) and atol.ndim:
        atol = piece.cut(atol.expand(expected.values.shape))
        atol = atol if atol.shape == values.shape else atol.repeat_interleave(2, -1)
    plain, before = (None if tensor is None else cut(tensor) for tensor in (expected.plain, expected.before))
    near_halves = tuple(map(cut, expected.near_halves))
    return replace(expected, values=values, plain=plain, atol=atol, before=before, near_halves=near_halves)


def _in_chunks(got: Tensor, expected: Expected, dtype: torch.dtype) -> Iterator[_Rows]:
    width = got.shape[-1] if got.ndim else 1
    plain = expected.values if expected.plain is None else expected.plain
    atol = torch.as_tensor(0 if expected.atol is None else expected.atol, device=got.device).expand(got.shape)
    tables = [tensor.reshape(-1, width) for tensor in (got, expected.values, plain, atol)]
    step = max((CPU_CHUNK if got.is_cpu else CHUNK) // width, 1)
    for start in range(0, len(tables[0]), step):
        actual, wanted, own, allowed = (table[start : start + step].double() for table in tables)
        own_error = (own - wanted).nan_to_num_(0, posinf=0, neginf=0)
        size = wanted.abs().nan_to_num_(0, posinf=0)
        before = None if expected.before is None else expected.before.reshape(-1, width)[start : start + step]
        if expected.atol is not None or expected.rtol is not None:
            allowed = allowed + (expected.rtol or 0) * size
            # The bound holds around the reference's own answer too.
            allowed = allowed + own_error.abs() * ((actual - own).abs() <= allowed)
        elif dtype == torch.float4_e2m1fn_x2:
            allowed = (_FLOAT4_STEPS[0] * size).clamp_(min=_FLOAT4_STEPS[1])
        elif dtype in FLOAT8_STEPS and not expected.may_cancel:
            allowed = (FLOAT8_STEPS[dtype][0] * size).clamp_(min=FLOAT8_STEPS[dtype][1])
        else:
            allowed = TOLERANCES[dtype] * (size + row_scale(size))
            if before is not None:  # a small update must not vanish in the tolerance of what it is added to
                update, stored = (wanted - before).abs().nan_to_num_(0, posinf=0), 4 * torch.finfo(dtype).eps
                of_update = TOLERANCES[dtype] * (update + row_scale(update))
                allowed = allowed.minimum(of_update + allowed * max(stored / TOLERANCES[dtype], 0.1))
            allowed += torch.maximum(own_error.abs(), 4 * row_scale(own_error))
        if expected.cap is not None:
            allowed = allowed.clamp(max=expected.cap)
        if expected.plain is not None:
            allowed = torch.maximum(allowed, own_error.abs())
            wanted = wanted.where((actual != own) | own.isfinite(), own)  # the reference itself overflows there
        yield _Rows(start * width, actual, wanted, own_error, allowed, before is None or wanted != before)


def row_scale(values: Tensor) -> Tensor:
    return values.square().mean(-1, keepdim=True).sqrt()


def _sums(error: Tensor, rows: _Rows) -> Tensor:
    """Every row counts alike, unless the reference itself is over 1% off on it, or an update leaves it alone."""
    wanted = rows.wanted.nan_to_num(0, posinf=0, neginf=0) * rows.changed
    scale = torch.maximum(row_scale(wanted), 100 * row_scale(rows.own_error))
    weight = scale.reciprocal().nan_to_num_(0, posinf=0)
    x, e, own = wanted * weight, error * weight * rows.changed, rows.own_error * weight
    terms = x * x, x.square().square(), e * x, e * e, own * x, own * own, weight > 0
    return torch.stack([term.sum().double() for term in terms])


def _whole_error(name: str, dtype: torch.dtype, bias: float, *sums: float) -> float:
    """Bounds the error's slope against the expected values, and its root mean square."""
    mass, fourth_powers, slope, squares, own_slope, own_squares, rows = sums
    if not (mass and fourth_powers):
        return 0.0
    own = math.sqrt(own_squares / mass)
    is_float4 = dtype == torch.float4_e2m1fn_x2
    epsilon = _FLOAT4_STEPS[0] if is_float4 else torch.finfo(dtype).eps if dtype.is_floating_point else 0
    roundings = 2 * _ROUNDING * epsilon  # four of them
    # Independent errors average out only over many values, and one that a row shares only over many rows.
    chance = math.hypot(5 * max(roundings, own) * math.sqrt(fourth_powers) / mass, 3 * own / math.sqrt(rows))
    measures = {
        "is scaled by": (slope / mass, max(bias, 2 * abs(own_slope) / mass)),
        "has a root mean square error of": (math.sqrt(squares / mass), max(bias, roundings, 4 * own)),
    }
    used = 0.0
    for what, (found, steady) in measures.items():
        limit = math.hypot(steady, chance)
        if abs(found) > limit:
            reason = f"{name} as a whole {what} {found:+.2%}, past the limit of {limit:.2%}"
            raise Fault("incorrect", "bias", reason, {"output": name, "got": found, "tolerance": limit})
        used = max(used, abs(found) / limit if found else 0)
    return used


def _mismatch(
    name: str, got: Tensor, expected: Expected, first: int, count: int, allowed: float, whole: Expected, piece: Piece
) -> Fault:
    shape = whole.values.shape
    parts = got.numel() // math.prod(piece.shape(shape))  # of each element
    index = str([int(i) for i in numpy.unravel_index(piece.place(first // parts, shape), shape)])
    value, wanted = (_printed(tensor.flatten()[first].item()) for tensor in (got, expected.values))
    margin = f" ± {allowed:.2g}" if allowed else ""
    reason = f"{name}{index} is {value}, expected {wanted}{margin}; {count} of {got.numel()} values differ"
    reason += f", where {expected.outliers:.2%} may" * bool(expected.outliers)
    reason += f" (in one of {piece.of} pieces)" * (piece.of > 1)
    place = {"output": name, "index": index, "got": value, "expected": wanted}
    return Fault("incorrect", "mismatch", reason, {**place, "count": count, "tolerance": allowed})


def _printed(value: float) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def require_true(name: str, holds: Tensor, requirement: str) -> None:
    if wrong := int((~holds).sum()):
        index = str((~holds).nonzero()[0].tolist()) if holds.ndim else ""
        reason = f"{name}{index} {requirement}; {wrong} of {holds.numel()} fail that"
        raise Fault("incorrect", "false-predicate", reason, {"output": name, "index": index, "count": wrong})
