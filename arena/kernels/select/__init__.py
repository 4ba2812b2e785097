"""Per-row top-k selection."""

import torch
from torch import Tensor

from ..operator import operator
from ..require import require_integer, require_tensor


@operator()
def top_k_per_row_decode(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    """The columns of each row's `top_k` largest values, in any order, padded with -1."""
    rows, columns = require_tensor("logits", logits, [torch.float32], (None, None))
    if columns > 1 << 30:
        raise ValueError(f"logits must have up to 2^30 columns, not {columns}")
    require_integer("top_k", top_k, 0)
    require_integer("next_n", next_n, 1)
    if rows % next_n:
        raise ValueError(f"next_n must divide the {rows} rows, and {next_n} does not")
    require_tensor("seq_lens", seq_lens, [torch.int32], (rows // next_n,), logits.device)
    return seq_lens.new_empty(rows, top_k)
