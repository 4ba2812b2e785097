"""Attention of a few new tokens for each request, over a cache in vLLM's layout."""

from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import Any

import torch
from torch import Generator, Tensor

from arena.protocol import Cost, Match


def run(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    sm_scale: float,
    window: int | None = None,
    sinks: Tensor | None = None,
    kv_scales: Tensor | None = None,
    soft_cap: float | None = None,
    q_starts: Tensor | None = None,
) -> Tensor:
    options = window, sinks, kv_scales, soft_cap, q_starts
    return _attend(q, k_cache, v_cache, block_table, seq_lens, sm_scale, *options).to(q.dtype)


def _attend(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    sm_scale: float,
    window: int | None = None,
    sinks: Tensor | None = None,
    kv_scales: Tensor | None = None,
    soft_cap: float | None = None,
    q_starts: Tensor | None = None,
) -> Tensor:
    _, page_size, kv_heads, _ = k_cache.shape
    grouped = q.double().unflatten(-2, (kv_heads, -1))
    owners: Any = range(len(q)) if q_starts is None else starmap(slice, pairwise(q_starts.tolist()))
    k_scale, v_scale = (1, 1) if kv_scales is None else kv_scales.tolist()
    output = torch.zeros_like(grouped)
    for b, (own, length) in enumerate(zip(owners, seq_lens.tolist(), strict=True)):
        new = len(q[own])
        j = torch.arange(max(length - new + 1 - (window or length), 0), max(length, 0), device=q.device)
        keys, values = (cache[block_table[b, j // page_size], j % page_size].double() for cache in (k_cache, v_cache))
        e = torch.arange(length - new, length, device=q.device).view(new, 1, 1, 1)
        scores = sm_scale * k_scale * torch.einsum("ighd,jgd->ighj", grouped[own], keys)
        if soft_cap is not None:
            scores = soft_cap * torch.tanh(scores / soft_cap)
        scores.masked_fill_((j > e) | (j <= e - (window or length)), -torch.inf)
        log_total = scores.logsumexp(3, keepdim=True)
        if sinks is not None:
            log_total = log_total.logaddexp(sinks.double().view(kv_heads, -1, 1))
        output[own] = v_scale * torch.einsum("ighj,jgd->ighd", (scores - log_total).exp(), values)
    return output.flatten(-3, -2)


def expect(*inputs: Any, **options: Any) -> Match:
    expected = _attend(*inputs, **options)
    if options.get("q_starts") is None:
        return Match("output", expected)
    tokens = int(options["q_starts"][-1])
    return Match(lambda output: output[:tokens], expected[:tokens])


def cost(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, seq_lens: Tensor, sm_scale: float, **options: Any
) -> Cost:
    new = options["q_starts"].diff() if "q_starts" in options else q.shape[1]
    seen = seq_lens.long().clamp(max=options.get("window", 1 << 30) + new - 1) * (new > 0)
    flops = 4 * q.shape[-2] * q.shape[-1] * int((seen * new).sum())
    return Cost(2 * int(seen.sum()) * k_cache[0, 0].nbytes + 2 * q.nbytes, flops=flops)


def make_inputs(
    rng: Generator,
    *,
    batch_size: int,
    mean_length: int,
    num_new: int,
    num_qo_heads: int,
    num_kv_heads: int,
    head_dim: int,
    page_size: int,
    num_pages: int,
    max_pages: int,
    sm_scale: float | None = None,
    shares: Sequence[int] = (),
    window: int = 1,
    windowed: bool = False,
    with_sinks: bool = False,
    float8: bool = False,
    layout: str = "vllm",
    values: str = "normal",
    last_pages: bool = False,
    new_tokens: Sequence[int] = (),
    dtype: str = "bfloat16",
) -> dict[str, Any]:
    """Requests divide the tokens in proportion to `shares`, which cycle; by default 1, 2, 3 and so on.

    `new_tokens` cycle too, and make the queries ragged, with two rows of padding.
    """
    num_new = max(new_tokens, default=num_new)
    weights = [shares[b % len(shares)] if shares else b + 1 for b in range(batch_size)]
    lengths = torch.tensor([batch_size * mean_length * weight // max(sum(weights), 1) for weight in weights])
    lengths = lengths.clamp(min=num_new) * (lengths > 0)
    used = torch.arange(max_pages) * page_size < lengths[:, None]
    count = int(used.sum())
    pages = num_pages - 1 - torch.randperm(count if last_pages else num_pages, generator=rng)[:count]
    table = torch.zeros(batch_size, max_pages, dtype=torch.int32).masked_scatter_(used, pages.int())

    sm_scale = head_dim**-0.5 if sm_scale is None else sm_scale
    q = torch.randn(batch_size, num_new, num_qo_heads, head_dim, generator=rng, dtype=getattr(torch, dtype))
    cache = torch.randn(num_pages, page_size, num_kv_heads, 2 * head_dim, generator=rng, dtype=getattr(torch, dtype))
    offset = -120.0 * (values == "low-scores")
    if values not in ("normal", "unused-nan"):
        request, j = (torch.arange(int(lengths.max())) < lengths[:, None]).nonzero().unbind(1)
        offsets = offset + _score_offsets(rng, values, j, lengths[request], num_new, window if windowed else 1 << 30)
        q[..., 0] = 16
        cache[table[request, j // page_size], j % page_size, :, 0] = (offsets / (16 * sm_scale))[:, None].to(q.dtype)
    kv_scales = None
    if float8:
        largest = torch.stack([half.abs().max().float() for half in cache.chunk(2, 3)])
        kv_scales = largest / (100 + 300 * torch.rand(2, generator=rng))
        cache = cache.div_(kv_scales.repeat_interleave(head_dim)).to(torch.float8_e4m3fn)
    if values in ("unused-nan", "edges"):
        slots = torch.arange(max_pages * page_size).view(max_pages, page_size)
        oldest = lengths - num_new + 1 - window if windowed else 0 * lengths
        seen = (oldest[:, None, None] <= slots) & (slots < lengths[:, None, None])
        spare = ~torch.zeros(num_pages, page_size, dtype=torch.bool).index_put_((pages,), seen[used])
        cache.view(torch.uint8).masked_fill_(spare[..., None, None], 0xFF)  # NaN in either type
        table = table.where(used, torch.randint(-(1 << 31), 1 << 31, table.shape, generator=rng).int())
    k_cache, v_cache = _laid_out(cache, layout)
    q_starts = None
    if new_tokens:
        counts = torch.tensor([new_tokens[b % len(new_tokens)] for b in range(batch_size)])
        q = torch.cat([q[torch.arange(num_new) < counts[:, None]], torch.full_like(q[:2, 0], torch.nan)])
        q_starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
    return {
        "q": q,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "block_table": table,
        "seq_lens": lengths.int(),
        "sm_scale": sm_scale,
        "window": window if windowed else None,
        "sinks": offset + 4 + 3 * torch.randn(num_qo_heads, generator=rng) if with_sinks else None,
        "kv_scales": kv_scales,
        "q_starts": q_starts,
    }


def _score_offsets(rng: Generator, kind: str, j: Tensor, lengths: Tensor, new: int, window: int) -> Tensor:
    """What each token adds to its scores. The exponential of 120 is past the range of float32."""
    if kind == "edges":  # a mask that is off by one gains or loses one of these few
        ages = lengths - j
        return 10.0 * ((ages <= new + 1) | ((ages >= window - 1) & (ages <= window + new + 1)) | (j == 0))
    uniform = torch.rand(j.shape, generator=rng)
    return {"low-scores": 0 * uniform, "wide-scores": 240 * uniform - 120, "spikes": 120.0 * (uniform < 2 / lengths)}[
        kind
    ]


def _laid_out(cache: Tensor, layout: str) -> tuple[Tensor, ...]:
    """The two halves of vLLM's tensor; or tensors of their own, of which `heads-first` transposes the values'."""
    keys, values = cache.chunk(2, 3)
    if layout == "heads-first":
        return keys.contiguous(), values.transpose(1, 2).contiguous().transpose(1, 2)
    return (keys, values) if layout == "vllm" else (keys.contiguous(), values.contiguous())
