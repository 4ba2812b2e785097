"""Keep the k most probable tokens, rescale them, keep the nucleus of mass p, and draw one."""

import torch
from torch import Tensor

from arena.protocol import Law

from .rows import ascending
from .samplers import cost, effective_k, make_inputs, why_impossible, without_nan

__all__ = ["cost", "expect", "make_inputs", "run", "why_impossible"]

ROUNDING = 2e-5  # how far a float32 sum may move the cut, as a share of the mass
CUTS = 17  # tried within that. Several tokens of a flat row may lie there, and the cut may follow any.


def run(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    ordered, tokens = probs.nan_to_num(1.0).double().sort(descending=True)
    ranks = torch.arange(probs.shape[1], device=probs.device)
    ordered = ordered * (ranks < effective_k(top_k, probs.shape[1])[:, None])
    before = (ordered.cumsum(1) - ordered) / ordered.sum(1, keepdim=True)
    kept = (ranks == 0) | (before <= top_p[:, None]) | (top_p[:, None] >= 1)
    return tokens.gather(1, torch.multinomial(ordered * kept, 1))[:, 0]


def expect(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Law:
    """Each way to treat ties and rounding keeps some number of the best tokens. Those in dispute count as tied."""
    vocab_size = probs.shape[1]
    probs, k = without_nan(probs, effective_k(top_k, vocab_size))
    negated = ascending(-probs)
    ordered = -negated
    ends = ordered.cumsum(1, dtype=torch.float64)

    def with_ties(counts: Tensor) -> Tensor:
        return torch.cat([counts, torch.searchsorted(negated, negated.gather(1, counts - 1), right=True)], 1)

    survivors = with_ties(k[:, None]).repeat(1, CUTS)
    p = top_p.double()[:, None] + ROUNDING * torch.linspace(-1, 1, CUTS).repeat_interleave(2)
    allowance = (p * ends.gather(1, survivors - 1)).masked_fill(top_p[:, None] >= 1, torch.inf)
    counts = with_ties(torch.minimum(torch.searchsorted(ends, allowance, right=True) + 1, survivors))
    counts = torch.cat([counts, torch.minimum(counts[:, survivors.shape[1] :], survivors)], 1)  # all surviving ties
    fewest, most = counts.amin(1, keepdim=True), counts.amax(1, keepdim=True)

    probs = probs.masked_fill_(probs < ordered.gather(1, most - 1), 0)
    tied = (probs <= ordered.gather(1, fewest.clamp(max=vocab_size - 1))) & (fewest < most)
    certain = (~tied & (probs > 0)).sum(1, keepdim=True)
    certain_mass = ends.gather(1, (certain - 1).clamp(min=0)) * (certain > 0)
    return Law("samples", probs, tied=tied, tied_weights=(ends.gather(1, counts - 1) - certain_mass).clamp(min=0))
