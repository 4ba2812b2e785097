"""Paged attention in two Triton launches, with no planning step on the host."""

import math

import torch
import triton
from torch import Tensor

from .arguments import Attention, with_block_table, with_page_list
from .triton_kernels import attend, merge

TILE, MOST_ROWS = 64, 32
PROGRAMS_A_MULTIPROCESSOR = 3


def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    call = with_page_list(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    output, lse = _attend(call._replace(q=q[:, None]), call.lengths, len(kv_indices))
    return output[:, 0], lse[:, 0]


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
    visible = seq_lens.clamp(0, call.window + q.shape[1] - 1)
    indptr = torch.nn.functional.pad(visible, (1, 0)).cumsum(0, dtype=torch.int32)
    return _attend(call, indptr, block_table.numel() * k_cache.shape[1])[0]


def _attend(call: Attention, indptr: Tensor, most_tokens: int) -> tuple[Tensor, Tensor]:
    """`indptr` divides the list of all visible tokens among the sequences."""
    q, paged = call.q, call.table.ndim == 2
    (batch_size, queries, heads, head_dim), (_, page, kv_heads, _) = q.shape, call.k_cache.shape
    if head_dim not in (16, 32, 64, 128, 256):
        raise NotImplementedError("needs heads of 16, 32, 64, 128 or 256 dimensions")
    card = torch.cuda.get_device_properties(q.device) if q.is_cuda else None
    if call.kv_scales is not None and card and (card.major, card.minor) < (8, 9):
        raise NotImplementedError("needs an Ada card, or a later one, for float8")
    output, lse = q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32)
    if output.numel() == 0:
        return output, lse
    group = heads // kv_heads
    rows = min(max(triton.next_power_of_2(queries * group), 16), MOST_ROWS)
    row_sets = triton.cdiv(queries * group, rows)
    programs = PROGRAMS_A_MULTIPROCESSOR * (card.multi_processor_count if card else 4)
    splits = max(min(programs // (kv_heads * row_sets), triton.cdiv(most_tokens, TILE)), 1)
    common = {
        "indptr": indptr,
        "output": output,
        "lse": lse,
        "partial_output": lse.new_empty(2 * splits, queries, heads, head_dim),
        "partial_lse": lse.new_empty(2 * splits, queries, heads),
        "batch_size": batch_size,
        "splits": splits,
        "QUERIES": queries,
        "WIDTH": head_dim,
        "TILE": TILE,
    }
    with torch.cuda.device_of(q):
        attend[(kv_heads, row_sets, splits)](
            q=q.contiguous(),
            k_cache=call.k_cache,
            v_cache=call.v_cache,
            table=call.table,
            table_stride=call.table.stride(0) * paged,
            lengths=call.lengths if paged else None,
            window=call.window,
            scale=call.scale * math.log2(math.e),
            device_scale=call.device_scale,
            sinks=call.sinks,
            kv_scales=call.kv_scales,
            K_STRIDES=call.k_cache.stride(),
            V_STRIDES=call.v_cache.stride(),
            PAGE=page,
            KV_HEADS=kv_heads,
            GROUP=group,
            ROWS=rows,
            num_stages=3 if head_dim <= 128 else 2,
            **common,
        )
        at_once = min(triton.next_power_of_2(triton.cdiv(2 * splits, batch_size) + 1), 64)
        merge[(batch_size * queries * heads,)](HEADS=heads, AT_ONCE=at_once, num_warps=2, **common)
    return output, lse
