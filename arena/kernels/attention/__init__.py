"""Decode attention over a paged cache."""

import torch
from torch import Tensor

from ..operator import operator
from ..require import require_integer, require_scalar, require_tensor
from .arguments import output_dtype

_HALVES, _FLOAT8 = (torch.bfloat16, torch.float16), torch.float8_e4m3fn


@operator()
def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    """Decode attention over pages of one token. Returns the output, and the log-sum-exp in base 2."""
    batch_size, heads, head_dim = require_tensor("q", q, [torch.bfloat16], (None, None, None))
    require_tensor("k_cache", k_cache, [torch.bfloat16], (None, 1, None, head_dim), q.device)
    _check_shared(q, k_cache, v_cache, sm_scale)
    require_tensor("kv_indptr", kv_indptr, [torch.int32], (batch_size + 1,), q.device)
    require_tensor("kv_indices", kv_indices, [torch.int32], (None,), q.device)
    return q.new_empty(q.shape), q.new_empty(batch_size, heads, dtype=torch.float32)


@operator()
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
    soft_cap: float | None = None,
    q_starts: Tensor | None = None,
    *,
    max_query_len: int = 8,
    out: Tensor | None = None,
) -> Tensor:
    """Causal attention of each request's new tokens, over a cache as vLLM keeps it.

    With `q_starts`, no request has more than `max_query_len` new tokens. The smaller that is, the faster.
    """
    *_, heads, head_dim = require_tensor("q", q, [*_HALVES, _FLOAT8], (None,) * (4 if q_starts is None else 3))
    device, dtype = q.device, output_dtype(q, out)
    require_tensor("k_cache", k_cache, [q.dtype, _FLOAT8], (None, None, None, head_dim), device)
    _check_shared(q, k_cache, v_cache, sm_scale)
    requests = q.shape[0] if q_starts is None else None
    (batch_size,) = require_tensor("seq_lens", seq_lens, [torch.int32], (requests,), device)
    require_tensor("block_table", block_table, [torch.int32], (batch_size, None), device)
    if (kv_scales is None) == (k_cache.dtype == _FLOAT8):
        raise ValueError("kv_scales must be given with a float8 k_cache, and only then")
    for name, value, wanted, shape in (
        ("sinks", sinks, torch.float32, (heads,)),
        ("kv_scales", kv_scales, torch.float32, (2,)),
        ("q_starts", q_starts, torch.int32, (batch_size + 1,)),
        ("out", out, dtype, tuple(q.shape)),
    ):
        if value is not None:
            require_tensor(name, value, [wanted], shape, device)
    require_integer("window", 1 if window is None else window, 1)
    require_integer("max_query_len", max_query_len, 1)
    if soft_cap is not None and not (isinstance(soft_cap, int | float) and 0 < soft_cap < 1e30):
        raise ValueError(f"soft_cap must be a positive number or None, not {soft_cap!r}")
    return q.new_empty(q.shape, dtype=dtype) if out is None else out


def _check_shared(q: Tensor, k_cache: Tensor, v_cache: Tensor, sm_scale: float | Tensor) -> None:
    require_tensor("v_cache", v_cache, [k_cache.dtype], tuple(k_cache.shape), q.device)
    require_scalar("sm_scale", sm_scale, False, q.device)
    heads, (_, page, kv_heads, _) = q.shape[-2], k_cache.shape
    if page == 0:
        raise ValueError("k_cache must have pages of 1 token or more")
    if kv_heads == 0 or heads % kv_heads:
        raise ValueError(f"the {heads} heads of q must form whole groups for the {kv_heads} heads of k_cache")
