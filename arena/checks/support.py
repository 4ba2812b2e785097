"""A law reduced to the cells that can occur, and the draws located in it.

Whichever tie rule a solution follows, a draw that is not a tied cell has one and the same law.
So all tests but those of the tied cells condition on that, and need no alternatives.
"""

from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from arena.outcomes.errors import Fault
from arena.outcomes.result import Place
from arena.protocol import Law


class Order(NamedTuple):
    """The entries, rearranged within each row."""

    name: str
    position: Tensor  # of each entry
    cumulative: Tensor  # conditional probability before each position, running on across rows


class Support:
    """One entry for each cell of positive weight, row after row."""

    def __init__(self, law: Law) -> None:
        self.rows, self.width = law.weights.shape
        flat = law.weights.flatten()
        self.keys = flat.nonzero()[:, 0]
        self.row = self.keys // self.width
        self.starts = torch.searchsorted(self.row, torch.arange(self.rows + 1, device=flat.device))
        self.weights = flat[self.keys].double()
        if not (self.weights.isfinite() & (self.weights > 0)).all() or not self.starts.diff().all():
            raise ValueError("a law needs finite weights, none negative, and a positive one in each row")
        self.tied = torch.zeros_like(self.keys, dtype=torch.bool) if law.tied is None else law.tied.flatten()[self.keys]
        untied = self.weights.masked_fill(self.tied, 0)
        untied_total = self._row_sums(untied)
        tied_totals = self._row_sums(self.weights - untied)[:, None]
        if law.tied_weights is not None:
            tied_totals = law.tied_weights.double().masked_fill(tied_totals == 0, 0)
        self.totals = untied_total[:, None] + tied_totals  # [rows, alternatives]
        self.tied_share = tied_totals / self.totals
        if not ((self.tied_share >= 0) & (self.tied_share <= 1)).all():
            raise ValueError("a law's tied weights must be finite and positive")
        self.share = untied / untied_total.clamp(min=1e-300)[self.row]
        by_id = torch.arange(len(self.keys), device=flat.device)
        by_rank = self._by_falling_share(by_id)
        self.orders = [
            Order("rank", torch.empty_like(by_id).scatter_(0, by_rank, by_id), cumulative(self.share[by_rank])),
            Order("id", by_id, cumulative(self.share)),
        ]

    def _by_falling_share(self, entries: Tensor) -> Tensor:
        """Sorts one packed word for each entry, which NumPy does ten times as fast as torch finds an order."""
        place_bits, row_bits = (self.width - 1).bit_length(), (self.rows - 1).bit_length()
        share_bits = min(63 - row_bits - place_bits, 31)
        start = self.starts[self.row]
        rank = (1 << 31) - 1 - self.share.float().view(torch.int32) >> 31 - share_bits
        words = ((self.row << share_bits).add_(rank) << place_bits).add_(entries).sub_(start)
        words = words.sort().values if words.is_cuda else torch.from_numpy(numpy.sort(words.numpy()))
        return words.bitwise_and_((1 << place_bits) - 1).add_(start)

    def _row_sums(self, values: Tensor) -> Tensor:
        return torch.segment_reduce(values, "sum", offsets=self.starts)

    def locate(self, draws: Tensor) -> Tensor:
        """The entries of draws [calls, rows, samples]; -1 for any that cannot occur."""
        keys = draws + self.width * torch.arange(self.rows, device=draws.device)[:, None]
        entries = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        return entries.where((self.keys[entries] == keys) & (draws >= 0) & (draws < self.width), -1)

    def require_possible(self, draws: Tensor, entries: Tensor, input_set: int) -> None:
        impossible = (entries < 0).nonzero()
        if len(impossible):
            call, row, sample = impossible[0].tolist()
            token = int(draws[call, row, sample])
            why = "has probability 0 there" if 0 <= token < self.width else f"is outside 0 to {self.width - 1}"
            reason = (
                f"row {row} drew token {token}, which {why}; {len(impossible)} of {draws.numel()} draws are impossible"
            )
            place: Place = {"row": row, "token": token, "count": len(impossible), "input_set": input_set}
            raise Fault("incorrect", "impossible-draw", reason, place)

    def uniforms(self, entries: Tensor, rng: torch.Generator) -> Tensor:
        """[orders, *entries.shape]: the randomised probability-integral transform, uniform if the law holds."""
        noise = torch.rand(entries.shape, generator=rng, dtype=torch.float64, device=entries.device)
        row_start = self.starts[self.row[entries]]
        below = torch.stack(
            [order.cumulative[order.position[entries]] - order.cumulative[row_start] for order in self.orders]
        )
        return torch.where(self.tied[entries], noise, below + noise * self.share[entries]).clamp(0, 1 - 1e-12)


def cumulative(values: Tensor) -> Tensor:
    """Sums of the first 0, 1, ... n values."""
    return torch.cat([values.new_zeros(1), values.cumsum(0)])
