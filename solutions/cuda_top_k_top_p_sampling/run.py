"""Top-k, then top-p sampling."""

from torch import Tensor

from .sampler import sample


def run(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    return sample(probs, top_k, top_p)
