"""FlashInfer's sampler behind the arena's signature."""

import flashinfer.sampling
import torch


def run(probs: torch.Tensor, top_p: torch.Tensor) -> torch.Tensor:
    # FlashInfer keeps a token while the larger ones weigh less than p, which at 0 is none.
    masses = top_p.clamp(min=1e-20)
    return flashinfer.sampling.top_p_sampling_from_probs(probs.contiguous(), masses, deterministic=False).to(
        torch.int64
    )
