"""Validated arguments for a paged attention kernel."""

import torch
from torch import Tensor

from ..require import host_or_device, require_tensor


def checked_scale(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[float, Tensor | None]:
    """Checks all of them. Returns the scale as a number, and a tensor to multiply it by if there is one."""
    batch_size, heads, head_dim = require_tensor("q", q, [torch.bfloat16], (None, None, None))
    device = q.device
    cache_shape = require_tensor("k_cache", k_cache, [torch.bfloat16], (None, 1, None, head_dim), device)
    require_tensor("v_cache", v_cache, [torch.bfloat16], cache_shape, device)
    require_tensor("kv_indptr", kv_indptr, [torch.int32], (batch_size + 1,), device)
    require_tensor("kv_indices", kv_indices, [torch.int32], (None,), device)
    if not cache_shape[2] or heads % cache_shape[2]:
        raise ValueError(f"the {heads} heads of q must form whole groups for the {cache_shape[2]} heads of k_cache")
    scale, device_scale = host_or_device("sm_scale", sm_scale, torch.float32, device)
    return 1.0 if scale is None else scale, device_scale
