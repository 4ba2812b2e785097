"""Paged attention in one CUDA launch, with no planning step. kernel.cu explains the method."""

import math
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..driver import Card, card_of
from ..launch import Kernel, Launch
from ..scratch import Scratch
from .arguments import Attention, with_block_table, with_page_list

THREADS = 256
TILE, SET = 16, 8  # a warp takes a tile of tokens, and one or two sets of queries
MOST_SHARERS = 4  # warps that read the same tiles for different queries
MOST_STAGED = 12  # tiles in a block's shared memory, where warps share them
STAGE_PADDING = 80  # bytes for each token, as in staged.cuh
SHORTEST_SPLIT = 128  # tokens
SPLITS_A_MULTIPROCESSOR = 0.75  # sequences seldom fill their last piece, so there are more pieces than splits
BULK_FACTOR = 2  # for a long batch
LOG2_E = math.log2(math.e)
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "decode",
    "bfloat16* q, int64 q_sequence_stride, int64 q_token_stride, int64 q_head_stride,"
    "bfloat16|float8_e4m3fn* k_cache, uint32 k_page_stride, uint32 k_token_stride, int64 k_head_stride,"
    "bfloat16|float8_e4m3fn* v_cache, uint32 v_page_stride, uint32 v_token_stride, int64 v_head_stride,"
    "uint32 pages, int32* lengths, int32* table, int64 table_stride, int64 table_width, int32 batch_size,"
    "int32 window, float32 scale, float32*? device_scale, float32*? sinks, float32*? kv_scales, bfloat16* output,"
    "float32*? lse, int32* scratch",
)
_scratch = Scratch(torch.int32)


class Plan(NamedTuple):
    launch: Launch
    scratch_words: int


def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    call = with_page_list(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    lse = torch.empty(q.shape[:2], dtype=torch.float32, device=q.device)
    return _attend(call, 1, 0, kv_indices.numel(), lse), lse


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    sm_scale: float | Tensor,
    window: int | None = None,
    sinks: Tensor | None = None,
    kv_scales: Tensor | None = None,
) -> Tensor:
    call = with_block_table(q, k_cache, v_cache, block_table, seq_lens, sm_scale, window, sinks, kv_scales)
    page = k_cache.shape[1]
    if page % TILE:
        raise NotImplementedError(f"needs pages of a multiple of {TILE} tokens")
    most_tokens = q.shape[0] * min(block_table.shape[1] * page, call.window + q.shape[1])
    return _attend(call, q.shape[1], call.table.stride()[0], most_tokens, None)


def _attend(call: Attention, queries: int, table_stride: int, most_tokens: int, lse: Tensor | None) -> Tensor:
    q, k_cache, v_cache, table, lengths, scale, device_scale, window, sinks, kv_scales = call
    shape, float8 = q.shape, kv_scales is not None
    cache_shape, short_splits = k_cache.shape[1:], min(most_tokens // SHORTEST_SPLIT, THREADS)
    launch, scratch_words = _plan(q.device, shape[0], queries, shape[-2], cache_shape, float8, short_splits)
    output = torch.empty_like(q, memory_format=torch.contiguous_format)
    if 0 not in shape:
        listed = lse is not None
        vectors = *_with_strides(q, True), *_with_strides(k_cache, listed), *_with_strides(v_cache, listed)
        pages = k_cache.shape[0], lengths, table, table_stride, table.shape[-1], shape[0], window
        factors = scale * LOG2_E, device_scale, sinks, kv_scales
        launch(*vectors, *pages, *factors, output, lse, _scratch.of_stream(q, scratch_words))
    return output


@lru_cache(4096)
def _plan(
    device: torch.device,
    batch_size: int,
    queries: int,
    heads: int,
    cache_shape: torch.Size,
    float8: bool,
    short_splits: int,
) -> Plan:
    card, (page, kv_heads, width) = card_of("q", device), cache_shape
    if width not in (64, 128, 256):
        raise NotImplementedError("needs heads of 64, 128 or 256 dimensions")
    if float8 and card.capability < (8, 9):
        raise NotImplementedError("needs an Ada card, or a later one, for float8")
    group = max(heads // kv_heads, 1)
    sets = 2 if queries * group > SET and width < 256 else 1
    rows = sets * SET
    warps = max(math.ceil(queries * group / rows), 1)  # that each tile needs
    sharers = min(1 << (warps - 1).bit_length(), MOST_SHARERS)
    units = kv_heads * math.ceil(warps / sharers)  # blocks for each piece of a sequence
    few_splits = min(max(int(SPLITS_A_MULTIPROCESSOR * card.multiprocessors) // units, 1), THREADS - 1)
    most_splits = min(int(few_splits * (BULK_FACTOR if batch_size > 1 else 1)), THREADS - 1)
    stages, step_tiles, staged_bytes = _stages(card, sharers, width * (1 if float8 else 2))
    defines = {"THREADS": THREADS, "PAGE": page, "WIDTH": width, "FLOAT8": float8, "KV_HEADS": kv_heads, "GROUP": group}
    defines |= {"QUERIES": queries, "SETS": sets, "SHARERS": sharers, "STAGES": stages, "STEP_TILES": step_tiles}
    defines |= {"MOST_SPLITS": most_splits, "FEW_SPLITS": few_splits, "SHORTEST_SPLIT": SHORTEST_SPLIT}
    blocks = (min(most_splits, short_splits) + batch_size) * units
    partial_bytes = THREADS // 32 * rows * 4 * (width + 4)
    mailbox_words = sharers * rows * width + 1  # for one piece: its partial result and a ticket
    launch = KERNEL.bind(blocks, THREADS, shared_bytes=max(partial_bytes, staged_bytes), defines=defines)
    return Plan(launch, 2 * most_splits * units * mailbox_words)


def _stages(card: Card, sharers: int, row_bytes: int) -> tuple[int, int, int]:
    """How many steps each stream keeps in shared memory, the tiles in a step, and the bytes of all."""
    if sharers == 1:
        return 0, 1, 0
    streams, tile_bytes = THREADS // 32 // sharers, TILE * (2 * row_bytes + STAGE_PADDING)
    tiles = max(min(MOST_STAGED, (card.shared_bytes - 1024) // tile_bytes) // streams, 2)
    step_tiles = 2 if tiles >= 6 else 1  # two steps must be on their way
    return tiles // step_tiles, step_tiles, streams * tiles * tile_bytes


def _with_strides(vectors: Tensor, may_copy: bool) -> tuple[Tensor, int, int, int]:
    """The strides, in bytes, of the first two axes and of the heads. Loads take 16 bytes at once."""
    strides, size = vectors.stride(), vectors.element_size()
    outer, token, head = size * strides[0], size * strides[1] * (vectors.shape[1] > 1), size * strides[-2]
    if strides[-1] != 1 or (vectors.data_ptr() | outer | token | head) % 16 or (outer | token) >> 32:
        if not may_copy:
            raise NotImplementedError("needs keys and values that are dense and start at multiples of 16 bytes")
        return _with_strides(vectors.new_empty(vectors.shape).copy_(vectors), False)
    return vectors, outer, token, head
