"""Top-k sampling in plain PyTorch: select the largest k that any row needs, then invert each row's CDF."""

import torch


def run(probs: torch.Tensor, top_k: torch.Tensor) -> torch.Tensor:
    filtered = (top_k > 0) & (top_k < probs.shape[1])
    largest_k, all_filtered = torch.stack([(top_k * filtered).max(), filtered.all()]).tolist()
    values, tokens = probs.topk(max(largest_k, 1), dim=1)
    ranks = torch.arange(values.shape[1], device=probs.device)
    samples = tokens.gather(1, _draw(values.masked_fill(ranks >= top_k[:, None], 0)))[:, 0]
    if not all_filtered:
        samples[~filtered] = _draw(probs[~filtered])[:, 0]
    return samples


def _draw(weights: torch.Tensor) -> torch.Tensor:
    """The first position whose running sum passes a uniform share of the total. float64 keeps the tail's mass."""
    ends = weights.cumsum(1, dtype=torch.float64)
    target = torch.rand_like(ends[:, -1:]) * ends[:, -1:]
    return torch.searchsorted(ends, target, right=True).clamp(max=weights.shape[1] - 1)
