"""Top-p sampling."""

from torch import Tensor

from .sampler import sample


def run(probs: Tensor, top_p: Tensor) -> Tensor:
    return sample(probs, None, top_p)
