"""Paged decode attention in plain PyTorch, one sequence at a time."""

import math
from itertools import pairwise

import torch
from torch import Tensor


def run(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float
) -> tuple[Tensor, Tensor]:
    outputs, lses = [], []
    for query, (begin, end) in zip(q.float() * sm_scale, pairwise(kv_indptr.tolist()), strict=True):
        keys, values = (cache[kv_indices[begin:end], 0].float() for cache in (k_cache, v_cache))
        scores = torch.einsum("gqd,tgd->gqt", query.unflatten(0, (k_cache.shape[2], -1)), keys)
        outputs.append(torch.einsum("gqt,tgd->gqd", scores.softmax(2), values).flatten(0, 1))
        lses.append(scores.logsumexp(2).flatten())
    return torch.stack(outputs).to(q.dtype), torch.stack(lses) / math.log(2)
