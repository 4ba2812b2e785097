"""The whole test of a law: support, counts and independence, under one false-alarm rate."""

import math
from collections.abc import Mapping, Sequence

import torch
from scipy.special import ndtri, pdtrik
from torch import Tensor

from arena.checks import counts, independence
from arena.checks.binomial import Surprise
from arena.checks.support import Support
from arena.outcomes.errors import Fault
from arena.outcomes.result import Draws, Frequency

_FIRST_RANKS = [0, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 256, 1024, 4096, 16384]
_SHARES = {"pooled": 0.4, "rows": 0.3, "independence": 0.3}  # of the false-alarm rate


class Sample:
    """Draws [calls, rows, samples], where call i was made on the input set `sets[i]`."""

    def __init__(self, supports: Mapping[int, Support], sets: Sequence[int], draws: Tensor, false_alarm: float) -> None:
        self.draws, self.false_alarm = draws, false_alarm
        numbers = torch.tensor(sets, device=draws.device)
        self.parts, self.numbers = [], sorted(set(sets))
        for number in self.numbers:
            calls = (numbers == number).nonzero()[:, 0]
            self.parts.append((supports[number], calls, supports[number].locate(draws[calls])))
        self.cells_a_row = max(len(support.keys) / support.rows for support, _, _ in self.parts)

    def require_possible(self) -> None:
        for number, (support, calls, entries) in zip(self.numbers, self.parts, strict=True):
            support.require_possible(self.draws[calls], entries, number)

    def require_lawful(self, rng: torch.Generator) -> None:
        self.require_possible()
        uniforms = self.draws.new_empty((2, *self.draws.shape), dtype=torch.float64)
        for support, calls, entries in self.parts:
            uniforms[:, calls] = support.uniforms(entries, rng)
        orders = list(zip(("rank", "id"), uniforms, strict=True))
        in_rows = [
            found._replace(place=found.place | {"input_set": number})
            for number, (support, _, entries) in zip(self.numbers, self.parts, strict=True)
            if entries.numel() > 3 * support.rows  # so few draws of a row count only when pooled
            for found in counts.in_rows(support, entries)
        ]
        self._require("rows", in_rows)
        self._require("pooled", [counts.pooled(values, name, self.cells_a_row) for name, values in orders])
        self._require("independence", [found for _, values in orders for found in independence.of(values)])

    def _require(self, family: str, surprises: list[Surprise]) -> None:
        worst = min(surprises, key=lambda surprise: surprise.chance, default=None)
        if worst and worst.chance * len(surprises) < self.false_alarm * _SHARES[family]:
            code = "dependent-draws" if family == "independence" else "wrong-frequency"
            raise Fault("incorrect", code, worst.reason, worst.place)

    def summary(self, row: int | None = None) -> Draws:
        """The power of the test, and the frequencies by rank, of one row or of all."""
        count = self.draws.numel()
        each_test = self.false_alarm * _SHARES["pooled"] / (8 << counts.POOLED_LEVELS)
        untied = sum(int((~support.tied[entries] & (entries >= 0)).sum()) for support, _, entries in self.parts)
        shift = (ndtri(0.9) - ndtri(each_test)) / (2 * math.sqrt(count)) + self.cells_a_row * counts.SLACK
        bias = min(shift * count / untied, 1.0) if untied else 1.0  # tied draws carry no information
        frequencies, drawn = self._frequencies(row), count if row is None else self.draws[:, row].numel()
        allowed = [_allowed(frequency, drawn, each_test, self.cells_a_row) for frequency in frequencies]
        return Draws(count=count, detectable_bias=round(float(bias), 5), frequencies=frequencies, allowed=allowed)

    def _frequencies(self, row: int | None) -> list[Frequency]:
        edges = torch.tensor(_FIRST_RANKS, device=self.draws.device)
        observed, expected = torch.zeros(2, len(edges), dtype=torch.float64, device=edges.device)
        impossible = 0
        for support, _, entries in self.parts:
            chosen = (entries if row is None else entries[:, row]).flatten()
            impossible += int((chosen < 0).sum())
            chosen = chosen[(chosen >= 0) & ~support.tied[chosen]]
            by_rank, rows = support.orders[0], support.row[chosen]
            ranks = by_rank.position[chosen] - support.starts[rows]
            observed += torch.bincount(torch.bucketize(ranks, edges, right=True) - 1, minlength=len(edges))
            starts, ends = support.starts[:-1, None], support.starts[1:, None]
            shares = by_rank.cumulative[torch.cat([torch.minimum(starts + edges, ends), ends], 1)].diff(dim=1)
            expected += (shares * torch.bincount(rows, minlength=support.rows)[:, None]).sum(0)
        lasts = [*map(str, _FIRST_RANKS[1:]), ""]
        labels = [
            last if last == str(first + 1) else f"{first + 1}-{last}"
            for first, last in zip(_FIRST_RANKS, lasts, strict=True)
        ]
        found = [
            Frequency(label, int(seen), round(due, 2))
            for label, seen, due in zip(labels, observed.tolist(), expected.tolist(), strict=True)
            if seen or due > 1e-6
        ]
        return found + [Frequency("impossible", impossible, 0)] * bool(impossible)


def _allowed(frequency: Frequency, draws: int, chance: float, cells_a_row: float) -> tuple[float, float]:
    """About the counts that pass for a range of ranks: chance, and what float32 may lose on each of its tokens."""
    if frequency.label == "impossible":
        return 0, 0
    first, dash, last = frequency.label.partition("-")
    tokens = (int(last) if last else cells_a_row) - int(first) + 1 if dash else 1
    slack = max(tokens, 1) * counts.SLACK * draws
    least, most = max(frequency.expected - slack, 0), frequency.expected + slack
    low = pdtrik(chance, least) if least > -math.log(chance) else 0
    return math.floor(low), math.ceil(pdtrik(1 - max(chance, 1e-15), max(most, 1e-9)))
