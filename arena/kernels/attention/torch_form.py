"""Paged attention in plain PyTorch, one sequence at a time."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from .arguments import Attention, with_block_table, with_page_list


def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    call = with_page_list(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    output, lse = q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)
    for b, (begin, end) in enumerate(pairwise(kv_indptr.tolist())):
        output[b, None], lse[b, None] = _attend(call, q[b, None], kv_indices[begin:end], 0)
    return output, lse / math.log(2)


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
    output, page = q.new_empty(q.shape), k_cache.shape[1]
    for b, length in enumerate(seq_lens.tolist()):
        tokens = torch.arange(min(max(length - q.shape[1] + 1 - call.window, 0), length), length, device=q.device)
        output[b], _ = _attend(call, q[b], block_table[b, tokens // page], tokens % page)
    return output


def _attend(call: Attention, q: Tensor, pages: Tensor, slots: Tensor | int) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp of a sequence's new tokens, which are the last of those given."""
    keys, values = (cache[pages, slots].float() for cache in (call.k_cache, call.v_cache))
    if call.kv_scales is not None:
        keys, values = keys * call.kv_scales[0], values * call.kv_scales[1]
    queries = q.float() * (call.scale if call.device_scale is None else call.device_scale.view(()))
    scores = torch.einsum("qghd,tgd->qght", queries.unflatten(1, (keys.shape[1], -1)), keys)
    positions = torch.arange(len(pages) - len(q), len(pages), device=q.device).view(-1, 1, 1, 1)
    ages = positions - torch.arange(len(pages), device=q.device)
    scores = scores.masked_fill((ages < 0) | (ages >= call.window), -torch.inf)
    weights, lse = scores.softmax(3), scores.logsumexp(3)
    if call.sinks is not None:
        weights *= torch.sigmoid(lse - call.sinks.view(lse.shape[1:]))[..., None]
    return torch.einsum("qght,tgd->qghd", weights, values).flatten(1, 2), lse.flatten(1)
