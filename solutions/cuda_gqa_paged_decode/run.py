"""Paged decode attention in one CUDA launch, with no planning step. kernel.cu explains the method."""

import math
from functools import cache

import torch
from torch import Tensor

from . import nvrtc
from .arguments import prepare

HEADS = 8  # query heads that one block serves
THREADS = 256
SMALLEST_CELL = 128  # tokens: a tile for each warp
CELLS_A_PROCESSOR = 0.75  # sequences seldom fill their last piece, so there are more pieces than cells
MAILBOX_WORDS = 1024  # for one piece


def run(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float
) -> tuple[Tensor, Tensor]:
    *inputs, output, lse = prepare(q, k_cache, v_cache, kv_indptr, kv_indices)
    if not q.is_cuda:
        raise ValueError(f"q must be on a CUDA device, not {q.device}")
    if output.numel() == 0:
        return output, lse
    kv_heads, tokens = k_cache.shape[2], len(kv_indices)
    group = q.shape[1] // kv_heads
    units = kv_heads * math.ceil(group / HEADS)
    processors = torch.cuda.get_device_properties(q.device).multi_processor_count
    most_cells = max(int(CELLS_A_PROCESSOR * processors) // units, 1)
    cells_in_2_to_32 = (1 << 32) // max(tokens // most_cells + 1, SMALLEST_CELL)
    with torch.cuda.device_of(q):
        # A graph may be replayed on any stream, so it gets mailboxes of its own.
        make = _mailboxes.__wrapped__ if torch.cuda.is_current_stream_capturing() else _mailboxes
        mailboxes = make(torch.cuda.current_stream(), 2 * most_cells * units)
        nvrtc.launch(
            "attend",
            ((tokens * cells_in_2_to_32 >> 32) + len(q)) * units,
            *(*inputs, output, lse, mailboxes, len(q), tokens, cells_in_2_to_32, sm_scale * math.log2(math.e)),
            THREADS=THREADS,
            MERGERS=min(max(processors // (2 * units), 1), 16),
            KV_HEADS=kv_heads,
            GROUP=group,
        )
    return output, lse


@cache
def _mailboxes(stream: torch.cuda.Stream, count: int) -> Tensor:
    """Empty, as the kernel needs and leaves them."""
    return torch.full((count, MAILBOX_WORDS), -1, dtype=torch.int32, device=stream.device)
