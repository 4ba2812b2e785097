"""FlashInfer's sampler behind the arena's signature."""

import flashinfer.sampling
import torch


def run(probs: torch.Tensor, top_k: torch.Tensor) -> torch.Tensor:
    # To FlashInfer a k of 0 means the best token alone; here it means no filter.
    limits = top_k.masked_fill(top_k <= 0, probs.shape[1])
    tokens = flashinfer.sampling.top_k_sampling_from_probs(probs.contiguous(), limits, deterministic=False)
    return tokens.to(torch.int64)
