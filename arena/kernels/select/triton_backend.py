"""Per-row top-k in Triton: one launch for short rows, and four for long ones."""

from typing import Any

import triton
from torch import Tensor

from .triton_kernels import STATE, select_long, select_short

LONGEST_SHORT_ROW = 32768
CHUNK = 4096


def execute(call: Any) -> Tensor:
    logits, seq_lens, next_n, top_k = call.logits, call.seq_lens, call.next_n, call.top_k
    indices = seq_lens.new_empty(len(logits), top_k)
    if indices.numel() == 0:
        return indices
    rows, columns = logits.shape
    arguments = logits, *logits.stride(), seq_lens.contiguous(), int(next_n), int(top_k), indices
    if columns <= LONGEST_SHORT_ROW:
        block = max(triton.next_power_of_2(columns), 1024)
        select_short[(rows,)](*arguments, block, num_warps=min(block // 512, 32))
    else:
        state, chunks = seq_lens.new_zeros(rows, STATE.value), triton.cdiv(columns, CHUNK)
        for stage in range(4):
            select_long[(rows * chunks,)](*arguments, state, chunks, CHUNK, stage, num_warps=8)
    return indices
