"""cuBLAS for the logits, and FlashInfer's sampler for the tokens."""

from typing import Any

import flashinfer.sampling
import torch
from torch import Tensor


def run(
    weights: Tensor,
    hidden_states: Tensor,
    num_samples: int,
    temperature: Tensor,
    seed: int,
    greedy_sampling: bool = False,
    tp: Any = None,
    return_logits: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    if tp is not None:
        raise NotImplementedError("FlashInfer's sampler takes no shards")
    if weights.shape[1] != hidden_states.shape[1]:
        raise ValueError(f"weights have width {weights.shape[1]}, but hidden_states {hidden_states.shape[1]}")
    logits = torch.mm(hidden_states, weights.T, out_dtype=torch.float32)
    if greedy_sampling:
        tokens = logits.argmax(1).repeat_interleave(num_samples)
    else:
        scaled = logits / temperature
        owners = torch.arange(len(logits), dtype=torch.int32, device=logits.device).repeat_interleave(num_samples)
        tokens = flashinfer.sampling.sampling_from_logits(scaled, indices=owners, seed=seed, offset=0)
    samples = tokens.to(torch.int64).view(len(logits), num_samples)
    return (samples, logits) if return_logits else samples
