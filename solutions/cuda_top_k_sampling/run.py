"""Top-k sampling."""

from torch import Tensor

from .sampler import sample


def run(probs: Tensor, top_k: Tensor) -> Tensor:
    return sample(probs, top_k, None)
