"""Paged decode attention in one CUDA launch, with no planning step. kernel.cu explains the method."""

import math
from functools import cache

import torch
from torch import Tensor

from . import nvrtc
from .arguments import HEAD_DIM, prepare

HEADS = 8  # query heads that one block serves
WARPS = 8
STAGES = 2
FEWEST_TOKENS = 8  # for a warp
PARTIAL_FLOATS = HEADS * (HEAD_DIM + 8)
STAGE_BYTES = 2 * 16 * HEAD_DIM * 2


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
    processors, warps = _card(q.device.index)
    share = max(math.ceil(tokens / (max(processors // units, 1) * warps)), FEWEST_TOKENS)
    blocks = units * max(math.ceil(tokens / (share * warps)), 1)
    with torch.cuda.device_of(q):
        # A graph may be replayed on any stream, so it gets mailboxes of its own.
        make = _mailboxes.__wrapped__ if torch.cuda.is_current_stream_capturing() else _mailboxes
        mailboxes = make(torch.cuda.current_stream(), max(processors, units))
        nvrtc.launch(
            "attend",
            blocks,
            *(*inputs, output, lse, mailboxes, len(q), tokens, share, sm_scale * math.log2(math.e)),
            shared_bytes=_shared_bytes(warps),
            THREADS=32 * warps,
            STAGES=STAGES,
            KV_HEADS=kv_heads,
            GROUP=group,
        )
    return output, lse


def _shared_bytes(warps: int) -> int:
    return warps * (STAGES * STAGE_BYTES + 2 * 4 * PARTIAL_FLOATS)


@cache
def _card(device: int) -> tuple[int, int]:
    """Its multiprocessors, and the warps that fit in one's shared memory."""
    properties = torch.cuda.get_device_properties(device)
    room = properties.shared_memory_per_block_optin - 512
    return properties.multi_processor_count, min(WARPS, room // _shared_bytes(1))


@cache
def _mailboxes(stream: torch.cuda.Stream, blocks: int) -> Tensor:
    """Empty, as the kernel needs and leaves them."""
    return torch.full((blocks, PARTIAL_FLOATS), -1, dtype=torch.int32, device=stream.device)
