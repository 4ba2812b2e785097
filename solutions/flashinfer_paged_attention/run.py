import torch
from torch import Tensor

from arena.adapters.flashinfer import decoder
from arena.adapters.tuning import Run


def make_run(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, seq_lens: Tensor, sm_scale: float, **more: object
) -> Run:
    if more or q.shape[1] > 1 or k_cache.stride() != v_cache.stride():
        raise NotImplementedError("this adapter takes one new token, with no window, sinks, float8 or unequal strides")
    if q.dtype != torch.bfloat16 or q.shape[-1] not in (64, 128, 256):
        raise NotImplementedError("this adapter takes bfloat16 heads of 64, 128 or 256 dimensions")
    page_size = k_cache.shape[1]
    used = torch.arange(block_table.shape[1], device=seq_lens.device) * page_size < seq_lens[:, None]
    bounds = torch.nn.functional.pad(used.sum(1).cumsum(0), (1, 0)).int()
    decode = decoder(q, k_cache, bounds, block_table[used], (seq_lens - 1) % page_size + 1, sm_scale)
    return lambda q, k_cache, v_cache, *_: decode(q[:, 0], (k_cache, v_cache))[:, None]
