"""Validated arguments for a paged attention kernel."""

import torch
from torch import Tensor

HEAD_DIM = 128


def prepare(q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor) -> list[Tensor]:
    """The five inputs, contiguous, then room for the output and the lse."""
    if q.ndim != 3 or k_cache.ndim != 4 or not k_cache.shape[2] or q.shape[1] % k_cache.shape[2]:
        shapes = f"{list(q.shape)} and {list(k_cache.shape)}"
        raise ValueError(f"q and k_cache need 3 and 4 axes, with whole groups of query heads, not {shapes}")
    cache_shape = [len(k_cache), 1, k_cache.shape[2], HEAD_DIM]
    wanted = {
        "q": (q, torch.bfloat16, [*q.shape[:2], HEAD_DIM]),
        "k_cache": (k_cache, torch.bfloat16, cache_shape),
        "v_cache": (v_cache, torch.bfloat16, cache_shape),
        "kv_indptr": (kv_indptr, torch.int32, [len(q) + 1]),
        "kv_indices": (kv_indices, torch.int32, [kv_indices.numel()]),
    }
    for name, (tensor, dtype, shape) in wanted.items():
        if (tensor.dtype, list(tensor.shape), tensor.device) != (dtype, shape, q.device):
            got = f"{tensor.dtype}{list(tensor.shape)} on {tensor.device}"
            raise ValueError(f"{name} must be {dtype}{shape} on {q.device}, not {got}")
    inputs = [tensor.contiguous() for tensor, _, _ in wanted.values()]
    if any(tensor.data_ptr() % 16 for tensor in inputs[:3]):
        raise ValueError("q, k_cache and v_cache must start at a multiple of 16 bytes")
    return [*inputs, q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)]
