"""Whether draws are independent, tested on their transforms [calls, rows, samples], which are uniform.

Along any set of pairs without a cycle, the differences of independent uniforms, modulo 1, are
independent uniforms too, and so are their sums. The cosines of n such angles add up to more than
t with probability at most exp(-t^2 / n). That bound is exact, not asymptotic, and nearly tight.
"""

import math

import numpy
import torch
from scipy.special import bdtr
from torch import Tensor

from arena.checks.binomial import Surprise, tail

MAX_DRAWS = 1 << 18  # the first calls are enough: dependence shows in far fewer draws than bias
MAX_COLUMNS = 256
HARMONICS = (1, 2)
BLOCK = 32


def of(uniforms: Tensor) -> list[Surprise]:
    uniforms = uniforms[: max(MAX_DRAWS // uniforms[0].numel(), 2)]
    if uniforms.numel() < 2:
        return []
    points = torch.stack([torch.exp(2j * math.pi * harmonic * uniforms.float()) for harmonic in HARMONICS])
    lower = (uniforms < 0.5).long()
    calls, _, samples = lower.shape
    blocks = lower[: calls - calls % BLOCK].unflatten(0, (-1, BLOCK))
    return [
        _lags(points),
        _column_pairs(points),
        _dispersion(lower.sum((1, 2)), lower[0].numel(), "the draws of a call"),
        _dispersion(lower.sum(2), samples, "the samples of a row"),
        _dispersion(blocks.sum(1), BLOCK, f"a row's draws in {BLOCK} calls in a row"),
    ]


def _strongest(sums: Tensor, pairs: Tensor) -> tuple[float, tuple[int, ...]]:
    """`sums` are of points on the unit circle; `pairs` counts their terms, and is 0 where there is no test."""
    scores = torch.view_as_real(sums).abs().amax(-1).square() / pairs.clamp(min=1) * (pairs > 0)
    score, index = scores.flatten().max(0)
    place = numpy.unravel_index(int(index), scores.shape)
    return 4 * scores.numel() * math.exp(-float(score)), tuple(map(int, place))


def _lags(points: Tensor) -> Surprise:
    """Every offset in calls, rows and samples at once, by FFT."""
    shape, axes = points.shape[1:], (1, 2, 3)
    padded = [1 << (2 * size - 2).bit_length() for size in shape]
    spectrum, mirrored = (torch.fft.fftn(x, padded, axes) for x in (points, points.conj()))
    sums = torch.stack([torch.fft.ifftn(spectrum * other.conj(), dim=axes) for other in (spectrum, mirrored)])
    offsets = [torch.fft.fftfreq(size, 1 / size, device=points.device).round() for size in padded]
    calls, rows, samples = ((size - offset.abs()).clamp(min=0) for size, offset in zip(shape, offsets, strict=True))
    pairs = calls[:, None, None] * rows[:, None] * samples
    pairs[0, 0, 0] = 0
    chance, (_, _, *index) = _strongest(sums, pairs)
    lag = [int(offset[i]) for offset, i in zip(offsets, index, strict=True)]
    named = dict(zip(("calls", "rows", "samples"), max(lag, [-step for step in lag]), strict=True))
    apart = ", ".join(f"{step} in {axis}" for axis, step in named.items() if step)
    return Surprise(chance, f"draws depend on each other at an offset of {apart}", {**named})


def _column_pairs(points: Tensor) -> Surprise:
    """Two particular rows, or samples, over all calls."""
    samples = points.shape[3]
    columns = points.flatten(2)[:, :, :MAX_COLUMNS].to(torch.complex128)  # which TF32 cannot touch
    pairs = torch.full((columns.shape[2],) * 2, columns.shape[1], device=points.device).triu(1)
    chance, (_, first, second) = _strongest(columns.mH @ columns, pairs)
    rows = {"row": first // samples, "other_row": second // samples}
    return Surprise(chance, "the draws of rows {row} and {other_row} depend on each other".format(**rows), {**rows})


def _dispersion(lower: Tensor, size: int, group: str) -> Surprise:
    """How often a group of `size` draws splits evenly about the median. Stratified draws do so too often."""
    if size < 2 or not lower.numel():
        return Surprise(1, "", {})
    fewest = numpy.floor(size / 2 - math.sqrt(size) * numpy.array([0.1, 0.35, 0.7, 1.2])).clip(0, (size - 1) // 2)
    minority = torch.minimum(lower, size - lower).flatten().cpu().numpy()
    uneven = (minority[:, None] <= fewest).sum(0)
    share = 2 * bdtr(fewest, size, 0.5)
    chances = tail(uneven, numpy.array(len(minority)), share - 1e-6, share + 1e-6)
    worst = int(chances.argmin())
    got, expected = int(uneven[worst]), float(share[worst]) * len(minority)
    how = "too evenly" if got < expected else "too unevenly"
    reason = f"{group} are spread {how}: {got} of {len(minority)} such groups were lopsided, expected {expected:.4g}"
    return Surprise(chances[worst] * len(fewest), reason, {"got": got, "expected": round(expected, 2)})
