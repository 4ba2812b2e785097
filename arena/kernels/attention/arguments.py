"""The arguments of both attention problems, validated and in one form."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..require import host_or_device, require_integer, require_tensor

NO_WINDOW = (1 << 31) - (1 << 16)  # leaves a kernel's 32 bits room for a difference
FLOAT8 = torch.float8_e4m3fn


class Attention(NamedTuple):
    """For gqa_paged_decode, `q` has no axis of new tokens, `table` is kv_indices, and `lengths` is kv_indptr."""

    q: Tensor
    k_cache: Tensor
    v_cache: Tensor
    table: Tensor
    lengths: Tensor
    scale: float
    device_scale: Tensor | None  # which multiplies it
    window: int = NO_WINDOW
    sinks: Tensor | None = None
    kv_scales: Tensor | None = None


def with_page_list(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> Attention:
    batch_size, heads, head_dim = require_tensor("q", q, (torch.bfloat16,), (None, None, None))
    device = q.device
    cache_shape = require_tensor("k_cache", k_cache, (torch.bfloat16,), (None, 1, None, head_dim), device)
    require_tensor("v_cache", v_cache, (torch.bfloat16,), cache_shape, device)
    require_tensor("kv_indptr", kv_indptr, (torch.int32,), (batch_size + 1,), device)
    require_tensor("kv_indices", kv_indices, (torch.int32,), (None,), device)
    _require_groups(heads, cache_shape[2])
    return Attention(q, k_cache, v_cache, kv_indices.contiguous(), kv_indptr.contiguous(), *_scale(sm_scale, device))


def with_block_table(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    sm_scale: float | Tensor,
    window: int | None,
    sinks: Tensor | None,
    kv_scales: Tensor | None,
) -> Attention:
    batch_size, _, heads, head_dim = require_tensor("q", q, (torch.bfloat16,), (None, None, None, None))
    device = q.device
    cache_shape = require_tensor("k_cache", k_cache, (torch.bfloat16, FLOAT8), (None, None, None, head_dim), device)
    require_tensor("v_cache", v_cache, (k_cache.dtype,), cache_shape, device)
    require_tensor("block_table", block_table, (torch.int32,), (batch_size, None), device)
    require_tensor("seq_lens", seq_lens, (torch.int32,), (batch_size,), device)
    _require_groups(heads, cache_shape[2])
    if not cache_shape[1]:
        raise ValueError("k_cache must have pages of 1 token or more")
    if (kv_scales is None) == (k_cache.dtype == FLOAT8):
        raise ValueError("kv_scales must be given with a float8 k_cache, and only then")
    if kv_scales is not None:
        require_tensor("kv_scales", kv_scales, (torch.float32,), (2,), device)
        kv_scales = kv_scales.contiguous()
    if sinks is not None:
        require_tensor("sinks", sinks, (torch.float32,), (heads,), device)
        sinks = sinks.contiguous()
    window = NO_WINDOW if window is None else min(require_integer("window", window, 1), NO_WINDOW)
    table = block_table if block_table.stride()[1] == 1 else block_table.contiguous()
    scale = _scale(sm_scale, device)
    return Attention(q, k_cache, v_cache, table, seq_lens.contiguous(), *scale, window, sinks, kv_scales)


def _require_groups(heads: int, kv_heads: int) -> None:
    if not kv_heads or heads % kv_heads:
        raise ValueError(f"the {heads} heads of q must form whole groups for the {kv_heads} heads of k_cache")


def _scale(sm_scale: float | Tensor, device: torch.device) -> tuple[float, Tensor | None]:
    scale, device_scale = host_or_device("sm_scale", sm_scale, torch.float32, device)
    return 1.0 if scale is None else scale, device_scale
