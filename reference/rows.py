"""Rows of logits and probabilities, for the problems that sample tokens."""

from collections.abc import Sequence

import numpy
import torch
from torch import Generator, Tensor


def logits(rng: Generator, rows: str, batch_size: int, vocab_size: int) -> Tensor:
    """Rows like a language model's: llm, sorted, ascending, repeated (one for all), masked or sparse (mostly -inf).

    Others: flat, near-flat, constant, coarse or periodic.
    """
    if rows in ("masked", "sparse"):
        chance = torch.rand(batch_size, vocab_size, generator=rng)
        hidden = chance > chance.amin(1, keepdim=True).clamp(min=0.1 if rows == "masked" else 100 / vocab_size)
        return logits(rng, "llm", batch_size, vocab_size).masked_fill_(hidden, -torch.inf)
    if rows == "repeated":
        return logits(rng, "llm", 1, vocab_size).expand(batch_size, -1)
    normal = torch.randn(batch_size, vocab_size, generator=rng)
    if rows in ("llm", "sorted", "ascending"):
        # Like a language model's: a few likely tokens, mostly of low id, and ties from bfloat16.
        values = normal.mul_(4.5).add_(15 - 1.4 * torch.log(torch.arange(vocab_size) + 100.0)).bfloat16().float()
        return values if rows == "llm" else -ascending(-values) if rows == "sorted" else ascending(values)
    if rows == "periodic":
        return normal.add_(3 * (torch.arange(vocab_size) // 64 % 32 == 5))
    if rows == "coarse":  # many tokens share the maximum
        return normal.round_().clamp_(max=3)
    return normal.mul_({"flat": 1.0, "near-flat": 0.01, "constant": 0.0}[rows])


def probabilities(
    rng: Generator,
    batch_size: int,
    vocab_size: int,
    rows: str,
    head: Sequence[float],
    width: int,
    t: float,
    padding: int,
    nan_rows: Sequence[int],
) -> Tensor:
    """Rows of only `head`, or a ramp of `width` values, or a spike on that, or else a softmax at temperature t."""
    if head or rows in ("ramp", "spike"):
        # Nearly equal steps put real mass on both sides of any cut.
        values = torch.tensor(head) if head else torch.linspace(1.25, 1, width)
        values = values[:vocab_size]
        if rows == "spike":  # half the mass on one token, so that a temperature moves much of it
            values[0] = values.sum()
        probs = _scattered(rng, values, vocab_size).repeat(batch_size, 1)
    else:
        probs = (logits(rng, rows, batch_size, vocab_size) / t).softmax(1)
    probs[[row for row in nan_rows if row < batch_size]] = torch.nan
    return padded(probs, padding, 9.0)


def ascending(rows: Tensor) -> Tensor:
    """On a CPU, NumPy sorts six times as fast as torch."""
    return rows.sort().values if rows.is_cuda else torch.from_numpy(numpy.sort(rows.numpy()))


def padded(rows: Tensor, padding: int, value: float) -> Tensor:
    """The rows as a slice of a wider buffer. The value should win any draw that it enters."""
    return torch.nn.functional.pad(rows, (padding, padding), value=value)[..., padding:-padding] if padding else rows


def cycled(values: float | str | Sequence[float | str], count: int, dtype: torch.dtype, vocab_size: int = 0) -> Tensor:
    """One value for each row. V-1, V and V+1 stand for numbers near the vocabulary's size."""
    named = {"V-1": vocab_size - 1, "V": vocab_size, "V+1": vocab_size + 1}
    listed = [values] if isinstance(values, int | float | str) else values
    numbers = [named[value] if isinstance(value, str) else value for value in listed]
    return torch.tensor(numbers, dtype=dtype)[torch.arange(count) % len(numbers)]


def _scattered(rng: Generator, values: Tensor, vocab_size: int) -> Tensor:
    """A row with these probabilities and zeros elsewhere. The first two get the last and the first id."""
    inner = torch.randperm(max(vocab_size - 2, 0), generator=rng) + 1
    tokens = torch.cat([torch.tensor([vocab_size - 1, 0]), inner])[: len(values)]
    return torch.zeros(vocab_size).index_put_((tokens,), values / values.sum())
