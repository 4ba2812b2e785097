"""Top-k by `topk` and top-p by rejection, in plain PyTorch. Running sums in float64 keep the tail's mass."""

from typing import Any

import torch
from torch import Tensor


def execute(call: Any) -> Tensor:
    probs, top_p = call.probs, getattr(call, "top_p", None)
    return _draw_from_top_k(probs, call.top_k, top_p) if hasattr(call, "top_k") else _draw_from_nucleus(probs, top_p)


def _draw_from_top_k(probs: Tensor, top_k: Tensor, top_p: Tensor | None) -> Tensor:
    if len(probs) == 0:
        return top_k.long()
    filtered = (top_k > 0) & (top_k < probs.shape[1])
    largest_k, all_filtered = torch.stack([(top_k * filtered).max(), filtered.all()]).tolist()
    values, tokens = probs.topk(max(largest_k, 1), dim=1)
    ranks = torch.arange(values.shape[1], device=probs.device)
    chosen = _draw_from_nucleus(values.masked_fill(ranks >= top_k[:, None], 0), top_p)
    samples = tokens.gather(1, chosen[:, None])[:, 0]
    if not all_filtered:
        samples[~filtered] = _draw_from_nucleus(probs[~filtered], None if top_p is None else top_p[~filtered])
    return samples


def _draw_from_nucleus(weights: Tensor, top_p: Tensor | None) -> Tensor:
    """A draw is outside the nucleus if the larger weights hold more than p. Its row then draws again, among those."""
    samples, total = _draw(weights)
    if top_p is None:
        return samples
    rows, allowed = torch.arange(len(weights), device=weights.device), (top_p * total).clamp(min=0)  # or it may not end
    while len(rows):
        weights = weights * (weights > weights.gather(1, samples[rows, None]))
        outside = weights.sum(1) > allowed[rows]
        rows, weights = rows[outside], weights[outside]
        samples[rows], _ = _draw(weights)
    return samples


def _draw(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The first position whose running sum passes a uniform share of the total, and that total."""
    ends = weights.cumsum(1, dtype=torch.float64)
    target = torch.rand_like(ends[:, -1:]) * ends[:, -1:]
    return torch.searchsorted(ends, target, right=True).clamp(max=weights.shape[1] - 1)[:, 0], ends[:, -1]
