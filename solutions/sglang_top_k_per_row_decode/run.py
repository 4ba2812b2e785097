from sglang.kernels.ops.attention.dsv4.topk import plan_topk_v2, topk_transform_paged_v2
from torch import Tensor

from arena.adapters.top_k import in_aligned_rows, row_lengths
from arena.adapters.tuning import Run


def make_run(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Run:
    if top_k > 2048:
        raise NotImplementedError("SGLang takes a k of up to 2,048")
    lengths = row_lengths(seq_lens, next_n)
    plan = plan_topk_v2(lengths)

    def run(logits: Tensor, *_: object) -> Tensor:
        indices = lengths.new_empty(len(lengths), top_k)
        topk_transform_paged_v2(in_aligned_rows(logits), lengths, None, indices, 1, plan)
        return indices

    return run
