"""The verifier's reference, against calculations that share nothing with it."""

import itertools
import random
from collections import Counter
from fractions import Fraction
from math import prod
from pathlib import Path

import pytest
import torch

from arena.execute.loading import import_file

REFERENCE = Path(__file__).parent.parent / "reference"
reference, watermark = (import_file(REFERENCE / f"{name}.py") for name in ("rejection_sampling", "watermark"))


def law(p, q, drafts, block):
    """The reference's chances of (accepted, token)."""
    target, draft = (
        torch.tensor([list(map(float, row)) for row in rows], dtype=torch.float64).log() for rows in (p, q)
    )
    stops, tokens = reference.law(reference.Request(list(drafts), target, draft, 1.0, 1.0, None, block, {}, (0, 0)))
    return stops[:, None] * tokens


def enumerated(p, q, drafts, block):
    """The same, by walking through every outcome of the tests in exact fractions."""
    n, rho = len(drafts), [Fraction(1)]
    for i, x in enumerate(drafts):
        rho.append(min(1, (rho[-1] if block else 1) * p[i][x] / q[i][x]))
    scales = rho if block else [1] * (n + 1)
    rests = [[max(scales[i] * a - b, 0) for a, b in zip(p[i], q[i], strict=True)] for i in range(n)] + [p[n]]
    tests = rho[1:]
    for i in range(1, n if block else 0):
        tests[i - 1] = sum(rests[i]) / (sum(rests[i]) + 1 - rho[i]) if sum(rests[i]) + 1 - rho[i] else 1
    chances = Counter()
    for passes in itertools.product((False, True), repeat=n):
        if chance := prod(test if passed else 1 - test for test, passed in zip(tests, passes, strict=True)):
            t = max(i * passed for i, passed in enumerate(passes, 1)) if block else [*passes, False].index(False)
            chances.update({(t, y): chance * weight / sum(rests[t]) for y, weight in enumerate(rests[t])})
    return chances


def rows(rng, count, width):
    weights = [[rng.choice([0, 1, 2, 5]) + (token == row % width) for token in range(width)] for row in range(count)]
    return [[Fraction(weight, sum(row)) for weight in row] for row in weights]


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize(("width", "n"), list(itertools.product((2, 3), (1, 2, 3))))
def test_the_law_matches_an_enumeration_and_is_lossless(width, n, block):
    rng = random.Random(width * 10 + n)
    p, q = rows(rng, n + 1, width), rows(rng, n, width)
    emitted = Counter()
    for drafts in itertools.product(range(width), repeat=n):
        if not (drafted := prod(q[i][x] for i, x in enumerate(drafts))):
            continue
        found, exact = law(p, q, drafts, block), enumerated(p, q, drafts, block)
        for t, y in itertools.product(range(n + 1), range(width)):
            assert float(found[t, y]) == pytest.approx(float(exact[t, y]), abs=1e-5)
            for later in itertools.product(range(width), repeat=n - t):
                rest = prod(p[t + 1 + i][x] for i, x in enumerate(later))
                emitted[(*drafts[:t], y, *later)] += float(drafted * rest) * float(found[t, y])
    for tokens in itertools.product(range(width), repeat=n + 1):
        assert emitted[tokens] == pytest.approx(float(prod(p[i][x] for i, x in enumerate(tokens))), abs=1e-5)


@pytest.mark.parametrize(("block", "mean"), [(False, 10 / 9), (True, 11 / 9)])
def test_the_known_mean_lengths(block, mean):
    p, q = [[1 / 3, 2 / 3]] * 3, [[2 / 3, 1 / 3]] * 2
    stops = sum(q[0][a] * q[1][b] * law(p, q, (a, b), block).sum(1) for a in (0, 1) for b in (0, 1))
    assert float(stops[1] + 2 * stops[2]) == pytest.approx(mean, abs=1e-5)


@pytest.mark.parametrize(("temperature", "block", "rows"), [(1.0, False, 2.5), (1.0, True, 3.0), (0.0, False, 1.0)])
def test_the_cost_has_a_draft_row_only_for_a_rejection(temperature, block, rows):
    """Each of the two drafts has a ratio of 1/2."""
    target, draft = torch.tensor([[2 / 3, 1 / 3]] * 3).log(), torch.tensor([[[1 / 3, 2 / 3]] * 2]).log()
    tokens, steps, zero = torch.ones(3, dtype=torch.int32), torch.arange(3), torch.zeros(1, dtype=torch.int64)
    request = torch.tensor([0, 3]), steps, zero, 0 * steps, steps, torch.tensor([temperature]), zero, 2
    cost = reference.cost(target, draft, tokens, *request, use_block_verification=block)
    assert cost.bytes == pytest.approx(rows * 8)


@pytest.mark.parametrize(
    ("key", "context", "token", "bits"),
    [
        (42, (1, 2, 3, 4), 7, 1661833),
        (42, (1, 2, 3, 4), 8, 10571167),
        (42, (4, 5, 6, 7), 7, 9742331),
        (42, (4, 5, 6, 7), 8, 13375724),
        (2**32 + 7, (1, 2, 3, 4, -1), 5, 12905674),
    ],
)
def test_the_known_watermark_words(key, context, token, bits):
    assert watermark.mantissas(key, context, 9, torch.device("cpu"))[token] == bits
