"""FlashInfer's batch decode behind the arena's signature."""

from functools import cache
from typing import Any

import flashinfer.decode
import torch
from torch import Tensor

WORKSPACE_BYTES = 128 << 20


@cache
def _wrapper(device: torch.device) -> Any:
    workspace = torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)
    # Its faster tensor-core path misses the tolerance of lse on short sequences.
    return flashinfer.decode.BatchDecodeWithPagedKVCacheWrapper(workspace, use_tensor_cores=False)


def run(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float
) -> tuple[Tensor, Tensor]:
    wrapper = _wrapper(q.device)
    _, page_size, num_kv_heads, head_dim = k_cache.shape
    if q.shape[1] // num_kv_heads not in (1, 2, 3, 4, 8):
        raise NotImplementedError("FlashInfer has no kernel for this many query heads a cache head")
    sizes = q.shape[1], num_kv_heads, head_dim, page_size
    wrapper.plan(kv_indptr, kv_indices, torch.ones_like(kv_indptr[1:]), *sizes, q_data_type=q.dtype, sm_scale=sm_scale)
    output, lse = wrapper.run(q, (k_cache, v_cache), return_lse=True)
    # FlashInfer gives an empty sequence a finite lse.
    empty = (kv_indptr.diff() == 0)[:, None]
    return output.masked_fill_(empty[:, :, None], 0), lse.masked_fill_(empty, -torch.inf)
