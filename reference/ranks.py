"""Whether a token of sample_from_logits is the one specified, or differs from it by no more than float32 rounding.

Every filter keeps the first ranks of a row. So a token is right if it can survive, and the best-ranked of the tokens
that clearly outscore it need not.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

WORD = 0xFFFFFFFF
ROUNDING = 2.0**-21  # of a few float32 operations, as a share of their operands
MASS_ROUNDING = 2e-5  # of a long float32 sum


def murmur3(*words: Tensor) -> Tensor:
    """x86, 32 bits, seed 0."""

    def rotated(value: Tensor, by: int) -> Tensor:
        return (value & WORD) << by | (value & WORD) >> 32 - by

    h = torch.zeros_like(words[0])
    for word in words:
        h = rotated(h ^ rotated(word * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64
    h = (h ^ 4 * len(words)) & WORD
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1):
        h = (h ^ h >> shift) * factor & WORD
    return h


def gumbel(seed: Tensor, pos: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """The noise, and how far it moves when its uniform is rounded to a float32 below 1."""
    u = (murmur3(seed[:, None], seed[:, None] >> 32, pos[:, None], ids).double() + 0.5) / 2**32
    exponential = -(-u).log1p()
    return -exponential.log(), (2.0**-23 * u / ((1 - u) * exponential)).clamp(max=0.5)


class Ranking:
    """Every tensor has a row for each row, and one column or one for each token."""

    def __init__(self, raw: Tensor, temperature: Tensor, min_p: Tensor, top_k: Tensor, top_p: Tensor) -> None:
        vocab_size = raw.shape[1]
        self.raw, self.ids = raw, torch.arange(vocab_size, device=raw.device)
        self.greedy, self.min_p, self.p = temperature[:, None] == 0, min_p[:, None].double(), top_p[:, None].double()
        self.k = top_k.where((top_k > 0) & (top_k < vocab_size), vocab_size)[:, None]
        top, t = raw.amax(1, keepdim=True).double(), temperature[:, None].masked_fill(self.greedy, 1)
        self.x = (raw - top) / t
        self.weights = self.x.exp()
        self.rounding = ROUNDING * (top.abs() / t + 32)  # of x and of a score, which a solution need not shift

    def wrong_tokens(self, tokens: Tensor, seed: Tensor, pos: Tensor, checked: Tensor) -> Iterator[tuple[int, str]]:
        """Each one's row, and what is wrong with it."""
        token = tokens[:, None]
        noise, spread = gumbel(seed, pos, self.ids)
        scores = self.x + noise
        clearly_better = scores - spread > (scores + spread).gather(1, token) + 2 * self.rounding
        rival = self.raw.masked_fill(~clearly_better, -torch.inf).argmax(1, keepdim=True)
        rank, refusals = self._refusals(token, lenient=True)
        rival_rank, rival_refusals = self._refusals(rival, lenient=False)
        rival_stays = (rival_rank < rank) | ~torch.stack(list(rival_refusals.values())).any(0)
        refusals["must lose to token {rival}, which also survives the filters and has a higher score"] = (
            clearly_better.gather(1, rival) & rival_stays
        )
        for why, refused in refusals.items():
            for row in (refused[:, 0] & checked).nonzero()[:, 0].tolist():
                facts = {"rank": int(rank[row]) + 1, "rival": int(rival[row]), "k": int(self.k[row])}
                yield row, why.format(**facts, p=float(self.p[row]), min_p=float(self.min_p[row]))

    def _refusals(self, token: Tensor, lenient: bool) -> tuple[Tensor, dict[str, Tensor]]:
        """The token's rank from 0, and where each step drops it, with all rounding for it or all against it."""
        logit, sign = self.raw.gather(1, token), 1 if lenient else -1
        before = (self.raw > logit) | ((self.raw == logit) & (self.ids < token))
        rank, mass = before.sum(1, keepdim=True), (self.weights * before).sum(1, keepdim=True)
        least = self.min_p.log() - sign * self.rounding
        allowance = (self.p + sign * (MASS_ROUNDING + self.rounding)) * self._survivors_mass(least)
        return rank, {
            "is masked, or has a logit of -inf": logit == -torch.inf,
            "has rank {rank}, with a temperature of 0": self.greedy & (rank > 0),
            "has rank {rank}, with k = {k}": rank >= self.k,
            "lies below min_p = {min_p:g}": (rank > 0) & (self.x.gather(1, token) < least),
            "has rank {rank}, outside the nucleus of p = {p:g}": (rank > 0) & (self.p < 1) & (mass >= allowance),
        }

    def _survivors_mass(self, least: Tensor) -> Tensor:
        weights, limited = self.weights * (self.x >= least.clamp(max=0)), (self.k < len(self.ids)) & (self.p < 1)
        k = self.k.where(limited, 1).long()
        of_best = weights.topk(int(k.max())).values.cumsum(1).gather(1, k - 1)
        return of_best.where(limited, weights.sum(1, keepdim=True))
