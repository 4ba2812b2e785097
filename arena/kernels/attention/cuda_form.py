"""Paged decode attention in one CUDA launch, with no planning step. kernel.cu explains the method."""

import math
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from ..driver import card_of
from ..launch import Kernel, Launch
from ..scratch import Scratch
from .arguments import checked_scale

HEAD_DIM = 128
HEADS = 8  # query heads that one block serves
THREADS = 256
SHORTEST_SPLIT = 128  # tokens: a tile for each warp
SPLITS_A_MULTIPROCESSOR = 0.75  # sequences seldom fill their last piece, so there are more pieces than splits
MAILBOX_WORDS = 1024 + 1  # for one piece: its partial result and a ticket
LOG2_E = math.log2(math.e)
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "decode",
    "bfloat16* q, int64 q_sequence_stride, int64 q_head_stride,"
    "bfloat16* k_cache, uint32 k_page_stride, int64 k_head_stride,"
    "bfloat16* v_cache, uint32 v_page_stride, int64 v_head_stride,"
    "int32* indptr, int32* indices, int32 batch_size, int64 num_indices, float32 scale, float32*? device_scale,"
    "bfloat16* output, float32* lse, int32* scratch",
)
_scratch = Scratch(torch.int32)


def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    scale, device_scale = checked_scale(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    (batch_size, heads, head_dim), device, num_indices = q.shape, q.device, kv_indices.numel()
    launch, scratch_words = _plan(device, batch_size, heads, k_cache.shape[2], num_indices // SHORTEST_SPLIT)
    if head_dim != HEAD_DIM:
        raise NotImplementedError(f"needs heads of {HEAD_DIM} dimensions")
    output = torch.empty_like(q, memory_format=torch.contiguous_format)
    lse = torch.empty(batch_size, heads, dtype=torch.float32, device=device)
    if batch_size * heads == 0:
        return output, lse
    vectors = *_with_strides(q), *_with_strides(k_cache), *_with_strides(v_cache)
    pages = kv_indptr.contiguous(), kv_indices.contiguous(), batch_size, num_indices
    launch(*vectors, *pages, scale * LOG2_E, device_scale, output, lse, _scratch.of_stream(q, scratch_words))
    return output, lse


@lru_cache(4096)
def _plan(device: torch.device, batch_size: int, heads: int, kv_heads: int, shortest_splits: int) -> tuple[Launch, int]:
    """The launch, and the scratch that it needs."""
    card, group = card_of("q", device), max(heads // kv_heads, 1)
    units = kv_heads * math.ceil(group / HEADS)  # blocks for each piece of a sequence
    most_splits = min(max(int(SPLITS_A_MULTIPROCESSOR * card.multiprocessors) // units, 1), THREADS - 1)
    splits = {"MOST_SPLITS": most_splits, "SHORTEST_SPLIT": SHORTEST_SPLIT}
    blocks = (min(most_splits, shortest_splits) + batch_size) * units
    launch = KERNEL.bind(blocks, THREADS, defines={"THREADS": THREADS, "KV_HEADS": kv_heads, "GROUP": group, **splits})
    return launch, 2 * most_splits * units * MAILBOX_WORDS


def _with_strides(vectors: Tensor) -> tuple[Tensor, int, int]:
    """The strides, in bytes, of the first axis and of the heads. Only vectors that cannot be read whole are copied."""
    strides = vectors.stride()
    outer, head = 2 * strides[0], 2 * strides[-2]
    if strides[-1] != 1 or (vectors.data_ptr() | outer | head) % 16 or outer >> 32:
        return _with_strides(vectors.new_empty(vectors.shape).copy_(vectors))
    return vectors, outer, head
