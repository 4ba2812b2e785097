"""The second launch: one program for each request accepts its drafts and draws its token."""

import triton
import triton.language as tl

from .triton_draw import FAILED, UNDECIDED, by_full_pass, by_proposals
from .triton_noise import acceptance_uniform, watermark_state
from .triton_summarise import MINUS_INFINITY, load_groups, log_probability, whole_row

ROUNDS = tl.constexpr(64)  # of proposals, before a full pass is the cheaper way


@triton.jit
def _at(values: tl.tensor, step: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, values.shape[0]) == step, values, 0))


@triton.jit(do_not_specialize=["context_length", "watermark_key"])
def decide(
    target: tl.tensor, draft: tl.tensor, tokens: tl.tensor, bounds: tl.tensor, positions: tl.tensor,
    slots: tl.tensor, temperatures: tl.tensor, draft_temperatures: tl.tensor, seeds: tl.tensor, summaries: tl.tensor,
    progress: tl.tensor, target_stride: tl.int64, slot_stride: tl.int64, step_stride: tl.int64, sampled: tl.tensor,
    num_sampled: tl.tensor, rates: tl.tensor, contexts: tl.tensor, watermarking: tl.tensor, skips: tl.tensor,
    context_strides: tl.tuple, context_length: tl.int32, watermark_key: tl.int64,
    WIDTH: tl.constexpr, DRAFT_WIDTH: tl.constexpr, STEPS: tl.constexpr, GROUPS: tl.constexpr, GROUP: tl.constexpr,
    MOST_DRAFTS: tl.constexpr, BLOCK_RULE: tl.constexpr, FP64: tl.constexpr, PROPOSALS: tl.constexpr,
) -> None:  # fmt: skip
    request, step, group = tl.program_id(0).to(tl.int64), tl.arange(0, STEPS), tl.arange(0, GROUPS)
    first, end = tl.load(bounds + request).to(tl.int64), tl.load(bounds + request + 1)
    slot = tl.load(slots + request).to(tl.int64)
    # Steps after a rejection may hold no summaries. Whatever comes of them is never used.
    summaries += request * STEPS * 2 * GROUPS
    all_summaries = summaries + step[:, None] * 2 * GROUPS + group
    target_groups = load_groups(all_summaries, group * GROUP < WIDTH)
    drafts = tl.load(tokens + first + step + 1, mask=first + step + 1 < end, other=-1).to(tl.int32)
    temperature, seed = tl.load(temperatures + slot), tl.load(seeds + slot)
    position = tl.load(positions + first).to(tl.int64)
    greedy = temperature == 0
    inverse_temperature = 1 / tl.where(greedy, 1.0, tl.load(draft_temperatures + slot))
    if progress is not None:
        tl.store(progress + request * STEPS + step, 0)

    target += first * target_stride
    readable = (drafts >= 0) & (drafts < DRAFT_WIDTH)
    target_sums = whole_row(target_groups, 1.0)
    logits = tl.load(target + step.to(tl.int64) * target_stride + drafts, mask=readable, other=MINUS_INFINITY)
    log_ratios = log_probability(logits, 1.0, target_sums)
    draft_sums = target_sums
    if draft is not None:
        draft += slot * slot_stride
        draft_sums = whole_row(load_groups(all_summaries + GROUPS, group * GROUP < WIDTH), inverse_temperature)
        logits = tl.load(draft + step.to(tl.int64) * step_stride + drafts, mask=readable, other=0.0)
        log_ratios -= log_probability(logits, inverse_temperature, draft_sums)
    count = tl.min(tl.where(drafts < 0, step, STEPS))
    u = acceptance_uniform(seed, position, step)
    accepts = tl.log(u) < log_ratios

    best = step * 0
    if greedy:
        start = tl.min(tl.where(target_groups[0] == target_sums[0][:, None], group, GROUPS), 1) * GROUP
        columns = start[:, None] + tl.arange(0, GROUP)
        present = (columns < WIDTH) & (step <= count)[:, None]
        places = step[:, None].to(tl.int64) * target_stride + columns
        values = tl.load(target + places, mask=present, other=MINUS_INFINITY)
        best = tl.min(tl.where(present & (values.to(tl.float32) == target_sums[0][:, None]), columns, WIDTH - 1), 1)
        accepts = drafts == best
    if rates is not None:
        accepts = u < tl.load(rates + step, mask=step < MOST_DRAFTS, other=0.0)
    accepted = tl.min(tl.where(accepts & (step < count), STEPS, step))

    if greedy:
        token = _at(best, accepted)
    else:
        rhos = tl.full((STEPS,), 1.0, tl.float32)
        if BLOCK_RULE:
            ratios = tl.where(log_ratios > MINUS_INFINITY, tl.exp(tl.minimum(log_ratios, 80.0)), 0.0)
            for i in tl.static_range(MOST_DRAFTS):
                rhos = tl.where(step == i + 1, _at(tl.minimum(rhos * ratios, 1.0), i), rhos)
            accepted = count
        accepted += 1
        token = tl.full((), FAILED, tl.int32)
        while token == FAILED:  # step 0 cannot fail
            accepted -= 1
            draft_row = inverse_temperature  # no pointer stands for no draft logits
            if draft is not None:
                draft_row = draft + accepted.to(tl.int64) * step_stride
            target_row, drafted = target + accepted.to(tl.int64) * target_stride, _at(drafts, accepted)
            target_sum = _at(target_sums[0], accepted), _at(target_sums[1], accepted)
            draft_sum = _at(draft_sums[0], accepted), _at(draft_sums[1], accepted)
            rows = target_row, target_sum, draft_row, draft_sum, inverse_temperature, drafted, DRAFT_WIDTH
            key, rho = (seed, position, accepted), _at(rhos, accepted)
            marked, mark = tl.full((), 0, tl.int1), watermark_state(tokens, 0, context_length * 0, watermark_key)
            if contexts is not None:
                marked = tl.load(watermarking + slot) != 0
                if skips is not None:
                    marked &= tl.load(skips + first + accepted) == 0
                context = contexts + (first + accepted) * context_strides[0]
                mark = watermark_state(context, context_strides[1], context_length, watermark_key)
            groups = load_groups(summaries + accepted * 2 * GROUPS + group, group * GROUP < WIDTH)
            token = tl.full((), UNDECIDED, tl.int32)
            if not FP64:
                token = by_proposals(rows, groups, rho, key, tl.where(marked, 0, ROUNDS), WIDTH, GROUP, PROPOSALS)
            if token == UNDECIDED:
                token = by_full_pass(rows, rho, key, marked, mark, WIDTH)
    emitted = tl.where(step == accepted, token, drafts)
    tl.store(sampled + request * (MOST_DRAFTS + 1) + step, emitted, mask=step <= MOST_DRAFTS)
    tl.store(num_sampled + request, accepted + 1)
