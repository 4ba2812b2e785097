"""The block rule's test and the final token, which one experiment settles together.

Propose y from P with a uniform w. If w * P(y) < rho * P(y) - Q(y), which has chance Z, the step passes, and y
follows the residual. If w >= rho the step fails. Otherwise propose again. So it passes with chance
Z / (Z + 1 - rho), and nothing has to sum Z over the vocabulary. Token by token, rho is 1 and it never fails.
"""

import triton
import triton.language as tl

from ..triton_math import INFINITY, inverse_cdf, uniform

FAILED, UNDECIDED = tl.constexpr(-1), tl.constexpr(-2)
PROPOSALS = tl.constexpr(16)  # in a round
ACCEPT, PROPOSE, GUMBEL = map(tl.constexpr, range(0x7600, 0x7603))  # keep the random streams of one step apart


@triton.jit
def at(values: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, values.shape[0]) == index, values, 0))


@triton.jit
def random_words(key: tl.tuple, purpose: tl.constexpr, index: tl.tensor) -> tl.tuple:
    """The position is that of the request's first row, not each draft's own, so the next call gets fresh noise."""
    seed, position, step = key
    return tl.philox(seed, index, step * 0x10000 + purpose, position.to(tl.int32), (position >> 32).to(tl.int32))


@triton.jit
def acceptance_uniform(key: tl.tuple) -> tl.tensor:
    return uniform(random_words(key, ACCEPT, key[2] * 0)[0])


@triton.jit
def log_probability(logits: tl.tensor, scale: tl.tensor, denominator: tl.tuple) -> tl.tensor:
    """A denominator is the row's largest logit, and the logarithm of the sum relative to that."""
    return (logits.to(tl.float32) - denominator[0]) * scale - denominator[1]


@triton.jit
def _probabilities(rows: tl.tuple, tokens: tl.tensor, SIZES: tl.constexpr) -> tl.tuple:
    """P and Q. `drafted` is the draft token, or -1 at the last step, where Q is 0. A one-hot `draft` is no pointer."""
    target, target_sum, draft, draft_sum, inverse_temperature, drafted = rows
    p = tl.exp(log_probability(tl.load(target + tokens, mask=tokens < SIZES.width, other=-INFINITY), 1.0, target_sum))
    if draft.dtype.is_ptr():
        logits = tl.load(draft + tokens, mask=(tokens < SIZES.draft_width) & (drafted >= 0), other=-INFINITY)
        q = tl.where(drafted >= 0, tl.exp(log_probability(logits, inverse_temperature, draft_sum)), 0.0)
    else:
        q = (tokens == drafted).to(tl.float32)
    return p, q


@triton.jit
def by_proposals(
    rows: tl.tuple, groups: tl.tuple, rho: tl.tensor, key: tl.tuple, rounds: tl.int32, SIZES: tl.constexpr
) -> tl.tensor:
    """A token, FAILED, or UNDECIDED after all `rounds`. Each proposal rereads one group."""
    proposal, group_masses = tl.arange(0, PROPOSALS), (groups[1] * tl.exp(groups[0] - rows[1][0]))[None, :]
    outcome, number = tl.full((), UNDECIDED, tl.int32), 0
    while (outcome == UNDECIDED) & (number < rounds):
        a, b, c, _ = random_words(key, PROPOSE, proposal + number * PROPOSALS)
        start = inverse_cdf(group_masses, uniform(a) * tl.sum(group_masses, 1)) * SIZES.group
        columns = start[:, None] + tl.arange(0, SIZES.group)
        logits = tl.load(rows[0] + columns, mask=columns < SIZES.width, other=-INFINITY)
        masses = tl.exp(log_probability(logits, 1.0, rows[1]))
        token, w = start + inverse_cdf(masses, uniform(b) * tl.sum(masses, 1)), uniform(c)
        p, q = _probabilities(rows, token, SIZES)
        outcomes = tl.where(q < (rho - w) * p, token, tl.where(w >= rho, FAILED, UNDECIDED))
        ranked = proposal.to(tl.int64) << 32 | (outcomes - UNDECIDED).to(tl.int64)
        outcome = tl.min(tl.where(outcomes == UNDECIDED, PROPOSALS << 32, ranked)).to(tl.int32) + UNDECIDED
        number += 1
    return outcome


@triton.jit
def _watermark_gumbel(watermark: tl.tuple, tokens: tl.tensor) -> tl.tensor:
    context, stride, length, key = watermark
    four, a, b = tl.arange(0, 4), tl.cast(0x574D4358, tl.uint32), tl.cast(length, tl.uint32)
    c, d = a * 0, a * 0
    for start in range(0, length, 4):
        words = tl.load(context + (start + four) * stride, mask=start + four < length, other=-1 - four).to(tl.uint32)
        a, b, c, d = tl.philox(key ^ start, a ^ at(words, 0), b ^ at(words, 1), c ^ at(words, 2), d ^ at(words, 3))
    a, b, c, d = tl.philox(key ^ d.to(tl.int64) ^ (0x574D544B << 32), tokens // 4, a, b, c)
    word = tl.where(tokens % 4 < 2, tl.where(tokens % 2 == 0, a, b), tl.where(tokens % 2 == 0, c, d))
    ceiling = ((word >> 8) + 1).to(tl.float32) * 2.0**-24
    return -tl.log(-tl.log((ceiling.to(tl.int32, bitcast=True) - 1).to(tl.float32, bitcast=True)))


@triton.jit
def by_full_pass(
    rows: tl.tuple, rho: tl.tensor, key: tl.tuple, marked: tl.tensor, watermark: tl.tuple, SIZES: tl.constexpr
) -> tl.tensor:
    """The same outcome by the definition, with Gumbel noise in float64 for every token."""
    lanes = tl.arange(0, 1024)
    mass, best, winner = tl.zeros(lanes.shape, tl.float32), tl.full(lanes.shape, -INFINITY, tl.float64), lanes * 0
    for start in range(0, SIZES.width, 1024):
        p, q = _probabilities(rows, start + lanes, SIZES)
        residual = tl.maximum(rho * p - q, 0.0)
        if marked:
            noise = _watermark_gumbel(watermark, start + lanes).to(tl.float64)
        else:
            upper, lower, _, _ = random_words(key, GUMBEL, start + lanes)
            bits = upper.to(tl.uint64) << 20 | (lower >> 12).to(tl.uint64)
            noise = -tl.log(-tl.log((bits.to(tl.float64) + 0.5) * 2.0**-52))
        handicap = tl.where(residual > 0, 0.0, 1000.0)  # so P decides only where the residual has no mass at all
        score = tl.log(tl.where(residual > 0, residual, p)).to(tl.float64) + noise - handicap
        winner, best = tl.where(score > best, start + lanes, winner), tl.where(score > best, score, best)
        mass += residual
    passed = (rho >= 1) | (acceptance_uniform(key) * (tl.sum(mass) + (1 - rho)) < tl.sum(mass))
    return tl.where(passed, tl.min(tl.where(best == tl.max(best), winner, SIZES.width - 1)), FAILED)
