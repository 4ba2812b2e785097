import flashinfer.topk
import torch
from torch import Tensor

from arena.adapters.top_k import row_lengths
from arena.adapters.tuning import Run


def make_run(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Run:
    lengths = row_lengths(seq_lens, next_n)
    offsets = torch.zeros_like(lengths)
    return lambda logits, *_: flashinfer.topk.top_k_ragged_transform(logits.contiguous(), offsets, lengths, top_k)
