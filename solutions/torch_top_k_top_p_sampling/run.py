"""Top-k, then top-p in plain PyTorch: select the largest k that any row needs, then invert the nucleus's CDF."""

import torch


def run(probs: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    k = top_k.long().where(top_k > 0, probs.shape[1]).clamp(max=probs.shape[1])[:, None]
    values, tokens = probs.topk(int(k.max()), dim=1)
    ends = values.cumsum(1, dtype=torch.float64)
    crossing = torch.searchsorted(ends, top_p[:, None] * ends.gather(1, k - 1), right=True).minimum(k - 1)
    nucleus = ends.gather(1, crossing)
    ranks = torch.searchsorted(ends, torch.rand_like(nucleus) * nucleus, right=True)
    return tokens.gather(1, ranks.minimum(crossing))[:, 0]
