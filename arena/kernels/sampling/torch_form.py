"""Top-k and top-p sampling in plain PyTorch: `topk` for the first filter, and rejection for the second.

Running sums are in float64, which keeps the tail's mass.
"""

import torch
from torch import Tensor

from .arguments import checked


def top_k_sampling(probs: Tensor, top_k: Tensor) -> Tensor:
    checked(probs, top_k, None)
    return _draw_from_top_k(probs, top_k, None)


def top_p_sampling(probs: Tensor, top_p: Tensor) -> Tensor:
    checked(probs, None, top_p)
    return _draw_from_nucleus(probs, top_p)


def top_k_top_p_sampling(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    checked(probs, top_k, top_p)
    return _draw_from_top_k(probs, top_k, top_p)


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
    rows, allowed = torch.arange(len(weights), device=weights.device), top_p.clamp(min=0) * total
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
