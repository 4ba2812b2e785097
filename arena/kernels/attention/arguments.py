"""The arguments of both attention operators, in one form."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..require import dense_rows, host_or_device

LOG2_E = 1.4426950408889634
NO_WINDOW = (1 << 31) - (1 << 16)  # leaves a kernel's 32 bits room for a difference


class Attention(NamedTuple):
    """For gqa_paged_decode, `table` is kv_indices and `lengths` is kv_indptr."""

    q: Tensor
    k_cache: Tensor
    v_cache: Tensor
    table: Tensor
    lengths: Tensor
    scale: float
    device_scale: Tensor | None  # which multiplies it
    output: Tensor
    lse: Tensor | None = None
    queries: int = 1  # new tokens of a request; with `q_starts`, the most
    window: int = NO_WINDOW
    soft_cap: float = 0.0
    sinks: Tensor | None = None
    kv_scales: Tensor | None = None
    q_starts: Tensor | None = None


def output_dtype(q: Tensor, out: Any) -> torch.dtype:
    """That of q. For a float8 q it is bfloat16, unless `out` is float16."""
    half = torch.float16 if getattr(out, "dtype", None) == torch.float16 else torch.bfloat16
    return half if q.element_size() == 1 else q.dtype


def attention_of(call: Any) -> Attention:
    """With a dense output, which is `out` if that will do."""
    q, scale, out = call.q, host_or_device(call.sm_scale, torch.float32, 1), getattr(call, "out", None)
    usable = out is not None and out.is_contiguous() and out.data_ptr() % 8 == 0
    output: Any = out if usable else q.new_empty(q.shape, dtype=output_dtype(q, out))
    vectors = q, call.k_cache, call.v_cache
    if hasattr(call, "kv_indptr"):
        lse = q.new_empty(q.shape[:2], dtype=torch.float32)
        return Attention(*vectors, call.kv_indices.contiguous(), call.kv_indptr.contiguous(), *scale, output, lse)
    queries = q.shape[1] if call.q_starts is None else min(int(call.max_query_len), q.shape[0])
    numbers: Any = queries, min(int(call.window or NO_WINDOW), NO_WINDOW), float(call.soft_cap or 0)
    options = [None if given is None else given.contiguous() for given in (call.sinks, call.kv_scales, call.q_starts)]
    pages = dense_rows(call.block_table), call.seq_lens.contiguous()
    return Attention(*vectors, *pages, *scale, output, None, *numbers, *options)


def returned(call: Any, done: Attention) -> Any:
    if done.lse is not None:
        return done.output, done.lse
    return done.output if call.out is None or call.out is done.output else call.out.copy_(done.output)
