"""FlashInfer's XQA kernel on a paged cache. It needs pages of 16 tokens or more, and gives no lse."""

from functools import cache

import torch
from flashinfer.decode import xqa_batch_decode_with_kv_cache
from flashinfer.xqa import get_xqa_module
from torch import Tensor

from arena.adapters.tuning import Run, fastest

WORKSPACE_BYTES = 256 << 20


@cache
def _workspace(device: torch.device) -> Tensor:
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)


def planned(
    q: Tensor, k_cache: Tensor, table: Tensor, lengths: Tensor, window: int | None, q_starts: Tensor | None
) -> Run:
    """Of q [tokens, heads, width] and the cache it reads only the shapes. `q_starts` makes the requests ragged."""
    _, page_size, kv_heads, width = k_cache.shape
    counts = [len(q) // len(lengths)] * len(lengths) if q_starts is None else q_starts.diff().tolist()
    most_new = max(counts) if q_starts is None else max(*counts, 2)  # its ragged path is for drafts only
    module = q.dtype, k_cache.dtype, page_size, width, q.shape[1] // kv_heads, bool(window), q.dtype, most_new
    try:
        get_xqa_module(*module, q_starts is not None)
    except (RuntimeError, OSError) as error:  # each shape has a module of its own, which takes nvcc to build
        raise NotImplementedError(f"XQA has no module for these shapes here: {error}") from None
    longest = max(int(lengths.max()), 1)
    tight_table = table[:, : -(-longest // page_size)].contiguous()  # the table's width sets the number of splits
    mask = _causal_mask(counts, lengths.device) if most_new > 1 else None
    options = {
        "window_left": (window or 0) - 1,
        "q_len_per_req": most_new,
        "q_cu_seq_lens": q_starts,
        "mask": mask.view(len(lengths), most_new, 2) if mask is not None and q_starts is None else mask,
    }

    def plan(launches_early: bool) -> Run:
        def run(q: Tensor, k: Tensor, v: Tensor, scale: float, sinks: Tensor | None, v_scale: float = 1) -> Tensor:
            paging = (k, v), _workspace(q.device), tight_table, lengths, longest
            return xqa_batch_decode_with_kv_cache(
                q, *paging, scale, v_scale, sinks=sinks, enable_pdl=launches_early, **options
            )

        return run

    return fastest(plan, (False, True), lengths)


def _causal_mask(counts: list[int], device: torch.device) -> Tensor:
    """For each new token, 32 bits that say which of its request's new tokens it sees."""
    rows = [[(2 << token) - 1] for count in counts for token in range(count)]
    return torch.tensor(rows, dtype=torch.int32, device=device).view(-1, 1).view(torch.uint16)
