"""Compares a tensor with its expected value."""

import numpy
import torch
from torch import Tensor

from arena.errors import Verdict
from arena.protocol import Match

CHUNK = 1 << 22

# Relative to |expected| plus the root mean square of its row, so that cancellation is no fault.
_TOLERANCES = {
    torch.float64: 1e-9,
    torch.float32: 1e-4,
    torch.float16: 2.5e-3,
    torch.bfloat16: 2e-2,
    torch.float8_e4m3fn: 0.13,
    torch.float8_e5m2: 0.26,
}


def claim(name: str, dtype: torch.dtype, plain: Tensor, wide: Tensor) -> Match:
    """Expects a reference's float64 result, and allows besides for the error that it makes in its own dtypes."""
    if not dtype.is_floating_point or wide.shape != plain.shape:
        return Match(name, plain)
    wide = wide.double()
    error = (plain.double() - wide).abs().nan_to_num(0, posinf=0)
    atol = _TOLERANCES[dtype] * _row_scale(wide) + torch.maximum(error, 4 * _row_scale(error))
    return Match(name, wide, atol=atol, rtol=_TOLERANCES[dtype])


def compare(name: str, got: Tensor, claim: Match) -> None:
    """NaN matches nothing, and an infinity only itself."""
    width = max(got.shape[-1], 1) if got.ndim else 1
    actual, expected = got.reshape(-1, width), claim.expected.reshape(-1, width)
    atol = None if claim.atol is None else torch.as_tensor(claim.atol, device=got.device).expand(got.shape)
    step = max(CHUNK // width, 1)
    wrong, first = 0, 0
    for start in range(0, len(actual), step):
        rows = slice(start, start + step)
        row_atol = None if atol is None else atol.reshape(-1, width)[rows]
        mismatches = ~_matches(actual[rows], expected[rows], row_atol, claim.rtol)
        count = int(mismatches.sum())
        if count and not wrong:
            first = start * width + int(mismatches.flatten().byte().argmax())
        wrong += count
    if wrong:
        index = str([int(i) for i in numpy.unravel_index(first, got.shape)])
        value, wanted = (_text(tensor.flatten()[first].item()) for tensor in (actual, expected))
        reason = f"{name}{index} is {value}, expected {wanted}; {wrong} of {got.numel()} values differ"
        place = {"output": name, "index": index, "got": value, "expected": wanted}
        raise Verdict("incorrect", "mismatch", reason, {**place, "count": wrong})


def _text(value: float) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _matches(got: Tensor, expected: Tensor, atol: Tensor | None, rtol: float | None) -> Tensor:
    if atol is None and rtol is None and not got.is_floating_point():
        return got == expected
    if atol is None and rtol is None:
        atol, rtol = _TOLERANCES[got.dtype] * _row_scale(expected), _TOLERANCES[got.dtype]
    got, expected = got.double(), expected.double()
    allowed = (0 if atol is None else atol) + (rtol or 0) * expected.abs()
    return (got == expected) | (expected.isfinite() & ((got - expected).abs() <= allowed))


def _row_scale(values: Tensor) -> Tensor:
    return values.double().nan_to_num(0, posinf=0, neginf=0).square().mean(-1, keepdim=True).sqrt()
