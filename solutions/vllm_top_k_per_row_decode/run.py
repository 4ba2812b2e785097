from pathlib import Path

import torch
import vllm
from torch import Tensor

from arena.adapters.top_k import in_aligned_rows, row_lengths
from arena.adapters.tuning import Run, fastest

torch.ops.load_library(Path(vllm.__file__).with_name("_C_stable_libtorch.abi3.so"))


def make_run(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Run:
    if top_k > 2048:
        raise NotImplementedError("vLLM cannot launch its kernel for a k far over 2,048")
    lengths, (rows, columns) = row_lengths(seq_lens, next_n), logits.shape
    workspace = lengths.new_zeros(1 << 20, dtype=torch.uint8)

    def plan(kernel: str) -> Run:
        def run(logits: Tensor, *_: object) -> Tensor:
            logits, indices = in_aligned_rows(logits), lengths.new_empty(rows, top_k)
            if kernel == "top_k_per_row_decode":
                torch.ops._C.top_k_per_row_decode(logits, 1, lengths, indices, rows, *logits.stride(), top_k)
            else:
                getattr(torch.ops._C, kernel)(logits, lengths, indices, workspace, top_k, columns)
            return indices

        return run

    special = ["persistent_topk", *["cooperative_topk"] * (rows <= 64)] if top_k in (512, 1024, 2048) else []
    return fastest(plan, ["top_k_per_row_decode", *special], seq_lens)
