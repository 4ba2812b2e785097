"""Validated arguments for a per-row top-k kernel."""

import torch
from torch import Tensor

from ..require import require_integer, require_tensor


def check(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> None:
    require_tensor("logits", logits, [torch.float32], (None, None))
    rows, columns = logits.shape
    if columns > 1 << 30:
        raise ValueError(f"logits must have up to 2^30 columns, not {columns}")
    require_integer("top_k", top_k, 0)
    if rows % require_integer("next_n", next_n, 1):
        raise ValueError(f"next_n must divide the {rows} rows, and {next_n} does not")
    require_tensor("seq_lens", seq_lens, [torch.int32], (rows // next_n,), logits.device)
