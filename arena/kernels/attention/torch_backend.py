"""Paged attention in plain PyTorch, one sequence at a time."""

from itertools import pairwise, starmap
from typing import Any

import torch
from torch import Tensor

from .arguments import LOG2_E, Attention, attention_of, returned


def execute(call: Any) -> Any:
    given = attention_of(call)
    q, output, page = given.q, given.output, given.k_cache.shape[1]
    if given.lse is not None:
        for b, (begin, end) in enumerate(pairwise(given.lengths.tolist())):
            output[b, None], given.lse[b, None] = _attend(given, q[b, None], given.table[begin:end], 0)
        return output, given.lse * LOG2_E
    owners: Any = range(len(q)) if given.q_starts is None else starmap(slice, pairwise(given.q_starts.tolist()))
    for b, (own, length) in enumerate(zip(owners, given.lengths.tolist(), strict=True)):
        tokens = torch.arange(min(max(length - len(q[own]) + 1 - given.window, 0), length), length, device=q.device)
        output[own], _ = _attend(given, q[own], given.table[b, tokens // page], tokens % page)
    return returned(call, given)


def _attend(given: Attention, q: Tensor, pages: Tensor, slots: Tensor | int) -> tuple[Tensor, Tensor]:
    """The output and the log-sum-exp of a sequence's new tokens, which are the last of those given."""
    keys, values = (cache[pages, slots].float() for cache in (given.k_cache, given.v_cache))
    if given.kv_scales is not None:
        keys, values = keys * given.kv_scales[0], values * given.kv_scales[1]
    queries = q.float() * (given.scale if given.device_scale is None else given.device_scale.view(()))
    scores = torch.einsum("qghd,tgd->qght", queries.unflatten(1, (keys.shape[1], -1)), keys)
    if given.soft_cap:
        scores = given.soft_cap * torch.tanh(scores / given.soft_cap)
    positions = torch.arange(len(pages) - len(q), len(pages), device=q.device).view(-1, 1, 1, 1)
    ages = positions - torch.arange(len(pages), device=q.device)
    scores = scores.masked_fill((ages < 0) | (ages >= given.window), -torch.inf)
    weights, lse = scores.softmax(3), scores.logsumexp(3)
    if given.sinks is not None:
        weights *= torch.sigmoid(lse - given.sinks.view(lse.shape[1:]))[..., None]
    return torch.einsum("qght,tgd->qghd", weights, values).flatten(1, 2), lse.flatten(1)
