"""Paged decode attention in plain PyTorch, one sequence at a time."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from .arguments import checked_scale


def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    scale, device_scale = checked_scale(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    if len(q) == 0:
        return q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)
    queries = q.float() * (scale if device_scale is None else device_scale.view(()))
    outputs, lses = [], []
    for query, (begin, end) in zip(queries, pairwise(kv_indptr.tolist()), strict=True):
        keys, values = (cache[kv_indices[begin:end], 0].float() for cache in (k_cache, v_cache))
        scores = torch.einsum("gqd,tgd->gqt", query.unflatten(0, (k_cache.shape[2], -1)), keys)
        outputs.append(torch.einsum("gqt,tgd->gqd", scores.softmax(2), values).flatten(0, 1))
        lses.append(scores.logsumexp(2).flatten())
    return torch.stack(outputs).to(q.dtype), torch.stack(lses) / math.log(2)
