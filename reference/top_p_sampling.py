"""Draw one token from the nucleus of mass p of each row."""

import torch
from torch import Tensor

from arena.protocol import Law

from . import top_k_top_p_sampling
from .samplers import cost, make_inputs, why_impossible

__all__ = ["cost", "expect", "make_inputs", "run", "why_impossible"]


def run(probs: Tensor, top_p: Tensor) -> Tensor:
    return top_k_top_p_sampling.run(probs, torch.zeros_like(top_p, dtype=torch.int32), top_p)


def expect(probs: Tensor, top_p: Tensor) -> Law:
    return top_k_top_p_sampling.expect(probs, torch.zeros_like(top_p, dtype=torch.int32), top_p)
