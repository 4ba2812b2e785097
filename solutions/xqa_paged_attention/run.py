from typing import Any

from torch import Tensor

from arena.adapters.tuning import Run
from arena.adapters.xqa import planned


def make_run(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, seq_lens: Tensor, sm_scale: float, **more: Any
) -> Run:
    if "soft_cap" in more or k_cache.stride() != v_cache.stride():
        raise NotImplementedError("XQA has no soft cap, and needs the same strides for both caches")
    if "kv_scales" in more:
        raise NotImplementedError("XQA takes the scales of a float8 cache in another form")
    attend = planned(q.flatten(0, -3), k_cache, block_table, seq_lens, more.get("window"), more.get("q_starts"))
    empty = (seq_lens == 0).view(-1, 1, 1, 1)
    any_empty = bool(empty.any())
    if any_empty and "q_starts" in more:
        raise NotImplementedError("this adapter takes no empty request among ragged ones")

    def run(q: Tensor, k_cache: Tensor, v_cache: Tensor, *_: object, **options: Any) -> Tensor:
        output = attend(q.flatten(0, -3), k_cache, v_cache, sm_scale, options.get("sinks")).view(q.shape)
        return output.masked_fill_(empty, 0) if any_empty else output

    return run
