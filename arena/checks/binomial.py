"""Exact binomial tails, for many counts at once."""

from typing import NamedTuple

import numpy
import torch
from scipy.special import betainc
from torch import Tensor, xlogy

CANDIDATES = 64


class Surprise(NamedTuple):
    """The least likely of a family of tests."""

    chance: float  # already multiplied by the number of tests
    reason: str
    place: dict[str, int | float | str]


def tail(count: numpy.ndarray, trials: numpy.ndarray, low: numpy.ndarray, high: numpy.ndarray) -> numpy.ndarray:
    """Twice the smaller tail of `count`, for the kindest probability from `low` to `high`."""
    at_least = numpy.where(count > 0, betainc(count.clip(1), trials - count + 1, high.clip(0, 1)), 1)
    at_most = numpy.where(count < trials, betainc((trials - count).clip(1), count + 1, 1 - low.clip(0, 1)), 1)
    return 2 * numpy.minimum(at_least, at_most)


def least_likely(count: Tensor, trials: Tensor, low: Tensor, high: Tensor) -> tuple[float, int]:
    """The smallest tail and its flat index. Chernoff's exponent picks the few worth the exact sum."""
    count, trials, low, high = (x.double().flatten() for x in torch.broadcast_tensors(count, trials, low, high))
    expected = torch.clamp(count, trials * low.clamp(0, 1), trials * high.clamp(0, 1))
    exponent = xlogy(count, count / expected) + xlogy(trials - count, (trials - count) / (trials - expected))
    worst = exponent.nan_to_num(0).topk(min(CANDIDATES, len(count))).indices
    *columns, indices = torch.stack([count[worst], trials[worst], low[worst], high[worst], worst]).cpu().numpy()
    tails = tail(*columns)
    return float(tails.min()), int(indices[tails.argmin()])
