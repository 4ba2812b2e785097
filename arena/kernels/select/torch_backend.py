"""Per-row top-k in plain PyTorch."""

from typing import Any

import torch
from torch import Tensor


def execute(call: Any) -> Tensor:
    logits, seq_lens, next_n, top_k = call.logits, call.seq_lens, call.next_n, call.top_k
    lengths = (seq_lens[:, None] + torch.arange(1 - next_n, 1, device=logits.device)).view(-1, 1)
    # As ordered integers, so that the columns past the length can rank below -inf.
    bits = logits.view(torch.int32)
    keys = torch.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    keys = keys.masked_fill(torch.arange(logits.shape[1], device=logits.device) >= lengths, -(1 << 31))
    columns = keys.topk(min(top_k, logits.shape[1])).indices
    indices = columns.masked_fill(columns >= lengths, -1).int()
    return torch.nn.functional.pad(indices, (0, top_k - columns.shape[1]), value=-1)
