"""FlashInfer's ragged top-k behind the arena's signature."""

import flashinfer.topk
import torch
from torch import Tensor


def run(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    lengths = seq_lens.repeat_interleave(next_n).view(-1, next_n) if next_n > 1 else seq_lens
    for step in range(next_n - 1):
        lengths[:, step] = (seq_lens - (next_n - 1 - step)).clamp(min=0)
    offsets = torch.zeros(len(logits), dtype=torch.int32, device=logits.device)
    return flashinfer.topk.top_k_ragged_transform(logits.contiguous(), offsets, lengths.flatten(), top_k)
