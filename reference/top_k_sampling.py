"""Draw one token from the k most probable of each row."""

import torch
from torch import Tensor

from arena.protocol import Law

from .samplers import cost, effective_k, make_inputs, why_impossible, without_nan

__all__ = ["cost", "expect", "make_inputs", "run", "why_impossible"]


def run(probs: Tensor, top_k: Tensor) -> Tensor:
    samples = []
    for row, k in zip(probs.nan_to_num(1.0), effective_k(top_k, probs.shape[1]).tolist(), strict=True):
        kept, tokens = row.topk(k, sorted=False)
        samples.append(tokens[torch.multinomial(kept.double(), 1)])
    return torch.cat(samples)


def expect(probs: Tensor, top_k: Tensor) -> Law:
    vocab_size = probs.shape[1]
    probs, k = without_nan(probs, effective_k(top_k, vocab_size))
    cut = torch.zeros_like(probs[:, :1])
    for size in k[k < vocab_size].unique().tolist():
        cut[k == size] = probs[k == size].topk(size, sorted=False).values.amin(1, keepdim=True)
    at_cut = probs == cut
    ties, room = at_cut.sum(1), k - (probs > cut).sum(1)
    exactly_k_or_all_ties = torch.stack([room, ties], 1) * cut.double()
    tied = at_cut & (ties > room)[:, None]
    return Law("samples", probs.masked_fill_(probs < cut, 0), tied=tied, tied_weights=exactly_k_or_all_ties)
