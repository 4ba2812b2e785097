"""Top-k and top-p sampling in plain PyTorch: order as many tokens as any row needs, then invert each row's CDF.

Running sums are in float64, which keeps the tail's mass.
"""

import torch
from torch import Tensor

from .arguments import checked


def top_k_sampling(probs: Tensor, top_k: Tensor) -> Tensor:
    checked(probs, top_k, None)
    if len(probs) == 0:
        return top_k.long()
    filtered = (top_k > 0) & (top_k < probs.shape[1])
    largest_k, all_filtered = torch.stack([(top_k * filtered).max(), filtered.all()]).tolist()
    values, tokens = probs.topk(max(largest_k, 1), dim=1)
    ranks = torch.arange(values.shape[1], device=probs.device)
    samples = tokens.gather(1, _draw(values.masked_fill(ranks >= top_k[:, None], 0)))[:, 0]
    if not all_filtered:
        samples[~filtered] = _draw(probs[~filtered])[:, 0]
    return samples


def top_p_sampling(probs: Tensor, top_p: Tensor) -> Tensor:
    checked(probs, None, top_p)
    values, tokens = probs.sort(descending=True)
    ends = values.cumsum(1, dtype=torch.float64)
    crossing = torch.searchsorted(ends, top_p[:, None] * ends[:, -1:], right=True).clamp(max=probs.shape[1] - 1)
    return _draw_up_to(crossing, ends, tokens)


def top_k_top_p_sampling(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    checked(probs, top_k, top_p)
    if len(probs) == 0:
        return top_k.long()
    k = top_k.long().where(top_k > 0, probs.shape[1]).clamp(max=probs.shape[1])[:, None]
    values, tokens = probs.topk(int(k.max()), dim=1)
    ends = values.cumsum(1, dtype=torch.float64)
    crossing = torch.searchsorted(ends, top_p[:, None] * ends.gather(1, k - 1), right=True).minimum(k - 1)
    return _draw_up_to(crossing, ends, tokens)


def _draw(weights: Tensor) -> Tensor:
    """The first position whose running sum passes a uniform share of the total."""
    ends = weights.cumsum(1, dtype=torch.float64)
    target = torch.rand_like(ends[:, -1:]) * ends[:, -1:]
    return torch.searchsorted(ends, target, right=True).clamp(max=weights.shape[1] - 1)


def _draw_up_to(last_rank: Tensor, ends: Tensor, tokens: Tensor) -> Tensor:
    mass = ends.gather(1, last_rank)
    ranks = torch.searchsorted(ends, torch.rand_like(mass) * mass, right=True)
    return tokens.gather(1, ranks.minimum(last_rank))[:, 0]
