"""Validated arguments for a per-row top-k kernel."""

import torch
from torch import Tensor


def prepare(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> tuple[Tensor, Tensor]:
    """Contiguous lengths, and room for the indices."""
    if logits.dtype != torch.float32 or logits.ndim != 2 or logits.shape[1] > 1 << 30:
        raise ValueError(f"logits must be float32[rows, up to 2^30], not {logits.dtype}{list(logits.shape)}")
    if next_n < 1 or top_k < 0 or len(logits) % next_n:
        raise ValueError(f"next_n must divide the {len(logits)} rows and top_k be 0 or more, not {next_n} and {top_k}")
    if seq_lens.dtype != torch.int32 or seq_lens.shape != (len(logits) // next_n,) or seq_lens.device != logits.device:
        got = f"{seq_lens.dtype}{list(seq_lens.shape)} on {seq_lens.device}"
        raise ValueError(f"seq_lens must be torch.int32[{len(logits) // next_n}] on {logits.device}, not {got}")
    return seq_lens.contiguous(), seq_lens.new_empty(len(logits), top_k)
