"""The block rule's test and the final token, which one experiment settles together.

Propose y from P with a uniform w. If w * P(y) < rho * P(y) - Q(y), which has chance Z, the step passes, and y
follows the residual. If w >= rho the step fails. Otherwise propose again. So it passes with chance
Z / (Z + 1 - rho), and nothing has to sum Z over the vocabulary. Token by token, rho is 1 and it never fails.
"""

import triton
import triton.language as tl

from .triton_noise import PROPOSE, acceptance_uniform, gumbel, random_words, uniform, watermark_gumbel
from .triton_summarise import MINUS_INFINITY, log_probability

FAILED = tl.constexpr(-1)
UNDECIDED = tl.constexpr(-2)


@triton.jit
def _pick(masses: tl.tensor, uniforms: tl.tensor) -> tl.tensor:
    """An index for each uniform, by inverse CDF. Rounding can never lead to one of no mass."""
    index = tl.arange(0, masses.shape[1])[None, :]
    before = tl.cumsum(masses, 1) - masses
    return tl.max(tl.where((masses > 0) & (before <= uniforms[:, None] * tl.sum(masses, 1)[:, None]), index, 0), 1)


@triton.jit
def _probabilities(rows: tl.tuple, tokens: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """P and Q. `drafted` is the draft token, or -1 at the last step, where Q is 0."""
    target, target_sum, draft, draft_sum, inverse_temperature, drafted, draft_width = rows
    p = tl.exp(log_probability(tl.load(target + tokens, mask=tokens < WIDTH, other=MINUS_INFINITY), 1.0, target_sum))
    if draft.dtype.is_ptr():
        logits = tl.load(draft + tokens, mask=(tokens < draft_width) & (drafted >= 0), other=MINUS_INFINITY)
        q = tl.where(drafted >= 0, tl.exp(log_probability(logits, inverse_temperature, draft_sum)), 0.0)
    else:
        q = (tokens == drafted).to(tl.float32)
    return p, q


@triton.jit
def by_proposals(
    rows: tl.tuple, groups: tl.tuple, rho: tl.tensor, key: tl.tuple, rounds: tl.int32,
    WIDTH: tl.constexpr, GROUP: tl.constexpr, PROPOSALS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """A token, FAILED, or UNDECIDED after all `rounds`. Each proposal rereads one group."""
    proposal = tl.arange(0, PROPOSALS)
    group_masses = (groups[1] * tl.exp(groups[0] - rows[1][0]))[None, :]
    outcome, number = tl.full((), UNDECIDED, tl.int32), 0
    while (outcome == UNDECIDED) & (number < rounds):
        a, b, c, _ = random_words(key[0], key[1], PROPOSE, key[2], number * PROPOSALS + proposal)
        start = _pick(group_masses, uniform(a)) * GROUP
        columns = start[:, None] + tl.arange(0, GROUP)
        logits = tl.load(rows[0] + columns, mask=columns < WIDTH, other=MINUS_INFINITY)
        token = start + _pick(tl.exp(log_probability(logits, 1.0, rows[1])), uniform(b))
        p, q = _probabilities(rows, token, WIDTH)
        w = uniform(c)
        outcomes = tl.where(q < (rho - w) * p, token, tl.where(w >= rho, FAILED, UNDECIDED))
        ranked = proposal.to(tl.int64) << 32 | (outcomes - UNDECIDED).to(tl.int64)
        earliest = tl.min(tl.where(outcomes == UNDECIDED, PROPOSALS << 32, ranked))
        outcome = earliest.to(tl.int32) + UNDECIDED
        number += 1
    return outcome


@triton.jit
def by_full_pass(
    rows: tl.tuple, rho: tl.tensor, key: tl.tuple, marked: tl.tensor, mark: tl.tuple, WIDTH: tl.constexpr
) -> tl.tensor:
    """The same outcome by the definition, with Gumbel noise for every token."""
    lanes = tl.arange(0, 1024)
    mass = tl.zeros(lanes.shape, tl.float32)
    best = tl.full(lanes.shape, MINUS_INFINITY, tl.float64)
    fallback_best = tl.full(lanes.shape, MINUS_INFINITY, tl.float64)
    winner, fallback_winner = lanes * 0, lanes * 0
    for start in range(0, WIDTH, 1024):
        tokens = start + lanes
        p, q = _probabilities(rows, tokens, WIDTH)
        residual = tl.maximum(rho * p - q, 0.0)
        mass += residual
        if marked:  # noqa: SIM108 - a branch spares computing both
            noise = watermark_gumbel(mark, tokens).to(tl.float64)
        else:
            noise = gumbel(key[0], key[1], key[2], tokens)
        score = tl.log(residual).to(tl.float64) + noise
        winner, best = tl.where(score > best, tokens, winner), tl.where(score > best, score, best)
        score = tl.log(p).to(tl.float64) + noise
        fallback_winner = tl.where(score > fallback_best, tokens, fallback_winner)
        fallback_best = tl.where(score > fallback_best, score, fallback_best)
    total = tl.sum(mass)
    best, winner = tl.where(total > 0, best, fallback_best), tl.where(total > 0, winner, fallback_winner)
    token = tl.min(tl.where(best == tl.max(best), winner, WIDTH - 1))
    passed = (rho >= 1) | (acceptance_uniform(key[0], key[1], key[2]) * (total + (1 - rho)) < total)
    return tl.where(passed, token, FAILED)
