"""The first launch: one pass over the rows, which leaves a softmax's denominator for each group of tokens.

Programs start step by step, so those of a late step can often see that an earlier one was rejected, and leave.
"""

import triton
import triton.language as tl

from .triton_noise import acceptance_uniform

MINUS_INFINITY = tl.constexpr(float("-inf"))


@triton.jit
def denominator(logits: tl.tensor, multiplicities: tl.tensor, scale: tl.tensor) -> tl.tuple:
    """Along the last axis: the largest logit, and the sum relative to it.

    One log-sum-exp would round the sum away at a low temperature.
    """
    top = tl.max(logits, -1)
    shift = tl.expand_dims(tl.where(top == MINUS_INFINITY, 0.0, top), -1)
    return top, tl.sum(multiplicities * tl.exp((logits - shift) * scale), -1)


@triton.jit
def log_probability(logits: tl.tensor, scale: tl.tensor, row: tl.tuple) -> tl.tensor:
    """`row` is the largest logit and the logarithm of the sum relative to it."""
    return (logits.to(tl.float32) - row[0]) * scale - row[1]


@triton.jit
def load_groups(summaries: tl.tensor, present: tl.tensor) -> tl.tuple:
    """Each summary is two floats in one word."""
    words = tl.load(summaries, mask=present, other=0xFF800000, cache_modifier=".cg")
    return words.to(tl.int32).to(tl.float32, bitcast=True), (words >> 32).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def whole_row(groups: tl.tuple, scale: tl.tensor) -> tl.tuple:
    top, total = denominator(groups[0], groups[1], scale)
    return top, tl.log(total)


@triton.jit
def _store_groups(summaries: tl.tensor, logits: tl.tensor, scale: tl.tensor) -> None:
    top, total = denominator(logits.to(tl.float32), 1.0, scale)
    low, high = top.to(tl.uint32, bitcast=True).to(tl.int64), total.to(tl.int32, bitcast=True).to(tl.int64)
    tl.store(summaries, high << 32 | low)


@triton.jit
def summarise(
    target: tl.tensor, draft: tl.tensor, tokens: tl.tensor, bounds: tl.tensor, positions: tl.tensor,
    slots: tl.tensor, temperatures: tl.tensor, draft_temperatures: tl.tensor, seeds: tl.tensor,
    summaries: tl.tensor,  # [requests, STEPS, target or draft, GROUPS]
    progress: tl.tensor,  # [requests, STEPS]: the chunks done, or -1 once the step's draft is rejected
    target_stride: tl.int64, slot_stride: tl.int64, step_stride: tl.int64, requests: tl.int32,
    WIDTH: tl.constexpr, DRAFT_WIDTH: tl.constexpr, STEPS: tl.constexpr, GROUPS: tl.constexpr, GROUP: tl.constexpr,
    CHUNK: tl.constexpr,  # groups a program
) -> None:  # fmt: skip
    chunks: tl.constexpr = (WIDTH + CHUNK * GROUP - 1) // (CHUNK * GROUP)
    chunk, request = tl.program_id(0) % chunks, (tl.program_id(0) // chunks % requests).to(tl.int64)
    step = tl.program_id(0) // chunks // requests
    first, end, slot = tl.load(bounds + request), tl.load(bounds + request + 1), tl.load(slots + request).to(tl.int64)
    wanted = first + step < end
    if progress is not None:
        earlier = tl.arange(0, STEPS)
        states = tl.load(progress + request * STEPS + earlier, mask=earlier < step, other=0, volatile=True)
        wanted &= tl.min(states) >= 0
    if not wanted:
        return

    group = chunk * CHUNK + tl.arange(0, CHUNK)
    columns = group[:, None] * GROUP + tl.arange(0, GROUP)
    target += (first + step).to(tl.int64) * target_stride
    target_values = tl.load(target + columns, mask=columns < WIDTH, other=MINUS_INFINITY, eviction_policy="evict_first")
    temperature = tl.load(temperatures + slot)
    greedy, drafted = temperature == 0, first + step + 1 < end
    summaries += (request * STEPS + step) * 2 * GROUPS
    if draft is not None:
        draft += slot * slot_stride + step.to(tl.int64) * step_stride
        used = (columns < DRAFT_WIDTH) & drafted & ~greedy
        draft_values = tl.load(draft + columns, mask=used, other=MINUS_INFINITY, eviction_policy="evict_first")
        inverse_temperature = 1 / tl.where(greedy, 1.0, tl.load(draft_temperatures + slot))
        _store_groups(summaries + GROUPS + group, draft_values, inverse_temperature)
    _store_groups(summaries + group, target_values, 1.0)

    if progress is not None:  # noqa: SIM102 - only this condition is known when compiling
        if drafted:
            tl.debug_barrier()
            if tl.atomic_add(progress + request * STEPS + step, 1) == chunks - 1:
                token = tl.load(tokens + first + step + 1)
                log_ratio = _log_probability_of(target, 1.0, token, summaries, greedy, WIDTH, GROUPS, GROUP)
                if draft is not None:
                    log_q = _log_probability_of(
                        draft, inverse_temperature, token, summaries + GROUPS, greedy, DRAFT_WIDTH, GROUPS, GROUP
                    )
                    log_ratio -= tl.where(greedy, 0.0, log_q)
                u = acceptance_uniform(tl.load(seeds + slot), tl.load(positions + first).to(tl.int64), step)
                # The second launch decides. The margin covers any difference in how the two round.
                if (token < 0) | (log_ratio < tl.where(greedy, 0.0, tl.log(u) - 0.01)):
                    tl.store(progress + request * STEPS + step, -1)


@triton.jit
def _log_probability_of(
    row: tl.tensor, scale: tl.tensor, token: tl.tensor, summaries: tl.tensor, greedy: tl.tensor,
    WIDTH: tl.constexpr, GROUPS: tl.constexpr, GROUP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    group = tl.arange(0, GROUPS)
    top, log_total = whole_row(load_groups(summaries + group, group * GROUP < WIDTH), scale)
    logit = tl.load(row + token, mask=(token >= 0) & (token < WIDTH), other=MINUS_INFINITY)
    return log_probability(logit, scale, (top, tl.where(greedy, 0.0, log_total)))
