"""What the top-k libraries take in place of `seq_lens` and `next_n`."""

import torch
from torch import Tensor


def row_lengths(seq_lens: Tensor, next_n: int) -> Tensor:
    steps = torch.arange(1 - next_n, 1, dtype=torch.int32, device=seq_lens.device)
    return (seq_lens[:, None] + steps).clamp(min=0).flatten()


def in_aligned_rows(logits: Tensor) -> Tensor:
    """Their loads take 16 bytes at once."""
    if logits.stride(1) == 1 and logits.stride(0) % 4 == logits.data_ptr() % 16 == 0:
        return logits
    return torch.nn.functional.pad(logits, (0, 4 - logits.shape[1] % 4)).contiguous()
