"""FlashInfer's sampler behind the arena's signature."""

import flashinfer.sampling
import torch


def run(probs: torch.Tensor, top_k: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    # To FlashInfer a k of 0 means the best token alone, and a p of 0 means no token.
    filters = top_k.masked_fill(top_k <= 0, probs.shape[1]), top_p.clamp(min=1e-20)
    tokens = flashinfer.sampling.top_k_top_p_sampling_from_probs(
        probs.contiguous(), *filters, filter_apply_order="top_k_first", deterministic=False
    )
    return tokens.to(torch.int64)
