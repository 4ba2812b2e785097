"""Top-p sampling in plain PyTorch: sort, find the nucleus's mass, then invert the CDF."""

import torch


def run(probs: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    values, tokens = probs.sort(descending=True)
    ends = values.cumsum(1, dtype=torch.float64)
    last = probs.shape[1] - 1
    crossing = torch.searchsorted(ends, top_p[:, None] * ends[:, -1:], right=True).clamp(max=last)
    nucleus = ends.gather(1, crossing)
    ranks = torch.searchsorted(ends, torch.rand_like(nucleus) * nucleus, right=True)
    return tokens.gather(1, ranks.clamp(max=last))[:, 0]
