"""Verification in two launches, which build no probability tensor: `summarise` the rows, and then `decide`."""

import threading
from collections import namedtuple
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..require import signed
from ..runtime.scratch import Scratch
from ..triton_math import INFINITY
from .triton_draw import FAILED, UNDECIDED, acceptance_uniform, at, by_full_pass, by_proposals, log_probability

MOST_GROUPS, CHUNK_TOKENS = 512, 4096  # neither depends on the batch, so no rounding does
EARLY_EXIT_BYTES = 12 << 20  # with less than this in a step, the next starts too soon to learn from it
ROUNDS = tl.constexpr(64)  # of proposals, before a full pass is the cheaper way

# `steps` and `groups` are rounded up to powers of two. A group has `group` tokens, and a program reads `chunk` groups.
Sizes = namedtuple("Sizes", "width draft_width drafts steps groups group chunk")
_progress = Scratch(torch.int32)  # for each request and step: the chunks done, or -1 once its draft is rejected
_lock = threading.Lock()  # `decide` clears that, so no other thread's launch may come between the two


def execute(call: Any) -> tuple[Tensor, Tensor]:
    target, draft, contexts = call.target_logits, call.draft_logits, call.contexts
    rates, block_rule = call.synthetic_conditional_rates, bool(call.use_block_verification)
    requests, drafts, width = len(call.idx_mapping), int(call.num_speculative_steps), target.shape[1]
    draft_temperature = call.temperature if call.draft_temperature is None else call.draft_temperature
    sampled = target.new_empty(requests, drafts + 1, dtype=torch.int64)
    outputs = sampled, target.new_empty(requests, dtype=torch.int32)
    group = max(triton.next_power_of_2(triton.cdiv(width, MOST_GROUPS)), 32)
    groups, steps = triton.next_power_of_2(triton.cdiv(width, group)), triton.next_power_of_2(drafts + 1)
    draft_width = width if draft is None else min(width, draft.shape[2])
    sizes = Sizes(width, draft_width, drafts, steps, groups, group, min(max(CHUNK_TOKENS // group, 1), groups))
    step_bytes = requests * width * sum(x.element_size() for x in (target, draft) if x is not None)
    early_exit = step_bytes >= EARLY_EXIT_BYTES and rates is None and not block_rule
    progress = _progress.of_stream(target, requests * steps) if early_exit else None
    summaries = sampled.new_empty(requests, steps, 2, groups)  # of the target's rows and the draft's
    of_slots = call.temperature.float(), draft_temperature.float(), call.seed.long()
    batch = _dense(call.cu_num_logits, call.pos, call.idx_mapping, *of_slots)
    strides = target.stride(0), *((0, 0) if draft is None else draft.stride()[:2])
    common = target, draft, strides, call.draft_sampled.contiguous(), batch, summaries, progress
    context_layout = (0, 0, 0) if contexts is None else (*contexts.stride(), contexts.shape[1])
    watermark = *_dense(call.watermarking, call.watermarking_skip_mask), contexts, *context_layout
    rules = *_dense(rates), *watermark, signed(call.watermark_key or 0), block_rule, bool(call.use_fp64)
    with _lock:
        summarise[((drafts + 1) * requests * triton.cdiv(width, sizes.chunk * group),)](*common, requests, sizes)
        decide[(requests,)](*common, *outputs, *rules, sizes, num_warps=8)
    return outputs


def _dense(*tensors: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(None if tensor is None else tensor.contiguous() for tensor in tensors)


@triton.jit
def _request(batch: tl.tuple, request: tl.tensor) -> tl.tuple:
    bounds, positions, slots, temperatures, draft_temperatures, seeds = batch
    first, slot = tl.load(bounds + request).to(tl.int64), tl.load(slots + request).to(tl.int64)
    end, position = tl.load(bounds + request + 1), tl.load(positions + first).to(tl.int64)
    greedy, draft_temperature = tl.load(temperatures + slot) == 0, tl.load(draft_temperatures + slot)
    return first, end, slot, greedy, 1 / tl.where(greedy, 1.0, draft_temperature), tl.load(seeds + slot), position


@triton.jit
def _top_and_sum(logits: tl.tensor, multiplicities: tl.tensor, scale: tl.tensor) -> tl.tuple:
    """Along the last axis. One log-sum-exp would round the sum away at a low temperature."""
    top = tl.max(logits, -1)
    shift = tl.expand_dims(tl.where(top == -INFINITY, 0.0, top), -1)
    return top, tl.sum(multiplicities * tl.exp((logits - shift) * scale), -1)


@triton.jit
def _store_groups(summaries: tl.tensor, logits: tl.tensor, scale: tl.tensor) -> None:
    """Each summary is two floats in one word."""
    top, total = _top_and_sum(logits.to(tl.float32), 1.0, scale)
    low, high = top.to(tl.uint32, bitcast=True).to(tl.int64), total.to(tl.int32, bitcast=True).to(tl.int64)
    tl.store(summaries, high << 32 | low)


@triton.jit
def _load_groups(summaries: tl.tensor, SIZES: tl.constexpr) -> tl.tuple:
    group = tl.arange(0, SIZES.groups)
    words = tl.load(summaries + group, mask=group * SIZES.group < SIZES.width, other=0xFF800000, cache_modifier=".cg")
    return words.to(tl.int32).to(tl.float32, bitcast=True), (words >> 32).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def _chance_of(token: tl.tensor, row: tl.tensor, scale: tl.tensor, groups: tl.tuple, SIZES: tl.constexpr) -> tl.tuple:
    """A draft token's log-probability, and the row's denominator."""
    logit = tl.load(row + token, mask=(token >= 0) & (token < SIZES.draft_width), other=-INFINITY)
    top, total = _top_and_sum(groups[0], groups[1], scale)
    return log_probability(logit, scale, (top, tl.log(total))), (top, tl.log(total))


@triton.jit
def summarise(
    target: tl.tensor, draft: tl.tensor, strides: tl.tuple, tokens: tl.tensor, batch: tl.tuple, summaries: tl.tensor,
    progress: tl.tensor, requests: tl.int32, SIZES: tl.constexpr,
) -> None:  # fmt: skip
    """Programs start step by step, so those of a late step can often see that an earlier one was rejected."""
    chunks: tl.constexpr = (SIZES.width - 1) // (SIZES.chunk * SIZES.group) + 1
    chunk, request = tl.program_id(0) % chunks, (tl.program_id(0) // chunks % requests).to(tl.int64)
    step, earlier = tl.program_id(0) // chunks // requests, tl.arange(0, SIZES.steps)
    first, end, slot, greedy, inverse_temperature, seed, position = _request(batch, request)
    wanted, drafted = first + step < end, first + step + 1 < end
    if progress is not None:
        progress += request * SIZES.steps
        wanted &= tl.min(tl.load(progress + earlier, mask=earlier < step, other=0, volatile=True)) >= 0
    if not wanted:
        return

    group = chunk * SIZES.chunk + tl.arange(0, SIZES.chunk)
    columns = group[:, None] * SIZES.group + tl.arange(0, SIZES.group)
    target += (first + step) * strides[0]
    logits = tl.load(target + columns, mask=columns < SIZES.width, other=-INFINITY, eviction_policy="evict_first")
    summaries += (request * SIZES.steps + step) * 2 * SIZES.groups
    if draft is not None:
        draft += slot * strides[1] + step.to(tl.int64) * strides[2]
        used = (columns < SIZES.draft_width) & drafted & ~greedy
        draft_logits = tl.load(draft + columns, mask=used, other=-INFINITY, eviction_policy="evict_first")
        _store_groups(summaries + SIZES.groups + group, draft_logits, inverse_temperature)
    _store_groups(summaries + group, logits, 1.0)

    if progress is not None:  # noqa: SIM102 - only this condition is known when compiling
        if drafted:
            tl.debug_barrier()
            if tl.atomic_add(progress + step, 1) == chunks - 1:
                token = tl.load(tokens + first + step + 1)
                log_p, denominator = _chance_of(token, target, 1.0, _load_groups(summaries, SIZES), SIZES)
                needed = tl.log(acceptance_uniform((seed, position, step)))
                if draft is not None:
                    draft_groups = _load_groups(summaries + SIZES.groups, SIZES)
                    needed += _chance_of(token, draft, inverse_temperature, draft_groups, SIZES)[0]
                # `decide` has the last word. The margin covers any difference in how the two round.
                if (token < 0) | (log_p < tl.where(greedy, -denominator[1], needed) - 0.01):
                    tl.store(progress + step, -1)


@triton.jit(do_not_specialize=["words", "watermark_key"])
def decide(
    target: tl.tensor, draft: tl.tensor, strides: tl.tuple, tokens: tl.tensor, batch: tl.tuple, summaries: tl.tensor,
    progress: tl.tensor, sampled: tl.tensor, num_sampled: tl.tensor, rates: tl.tensor, watermarking: tl.tensor,
    skips: tl.tensor, contexts: tl.tensor, row_stride: tl.int64, word_stride: tl.int64, words: tl.int32,
    watermark_key: tl.int64, BLOCK_RULE: tl.constexpr, FP64: tl.constexpr, SIZES: tl.constexpr,
) -> None:  # fmt: skip
    """A program for each request. Steps after a rejection may hold no summaries, and what comes of them is unused."""
    request, step = tl.program_id(0).to(tl.int64), tl.arange(0, SIZES.steps)
    first, end, slot, greedy, inverse_temperature, seed, position = _request(batch, request)
    summaries += request * SIZES.steps * 2 * SIZES.groups
    target_groups = _load_groups(summaries + step[:, None] * 2 * SIZES.groups, SIZES)
    drafts = tl.load(tokens + first + step + 1, mask=first + step + 1 < end, other=-1).to(tl.int32)
    if progress is not None:
        tl.store(progress + request * SIZES.steps + step, 0)

    target_rows = target + (first + step) * strides[0]
    log_ratios, target_sums = _chance_of(drafts, target_rows, 1.0, target_groups, SIZES)
    draft_sums = target_sums
    if draft is not None:
        draft_rows = draft + slot * strides[1] + step.to(tl.int64) * strides[2]
        draft_groups = _load_groups(summaries + (step[:, None] * 2 + 1) * SIZES.groups, SIZES)
        log_q, draft_sums = _chance_of(drafts, draft_rows, inverse_temperature, draft_groups, SIZES)
        log_ratios -= log_q
    count, u = tl.min(tl.where(drafts < 0, step, SIZES.steps)), acceptance_uniform((seed, position, step))
    accepts, best = tl.log(u) < log_ratios, step * 0
    if greedy:
        is_top = target_groups[0] == target_sums[0][:, None]
        start = tl.min(tl.where(is_top, tl.arange(0, SIZES.groups), SIZES.groups), 1) * SIZES.group
        columns = start[:, None] + tl.arange(0, SIZES.group)
        present = (columns < SIZES.width) & (step <= count)[:, None]
        values = tl.load(target_rows[:, None] + columns, mask=present, other=-INFINITY).to(tl.float32)
        best = tl.min(tl.where(present & (values == target_sums[0][:, None]), columns, SIZES.width - 1), 1)
        accepts = drafts == best
    if rates is not None:
        accepts = u < tl.load(rates + step, mask=step < SIZES.drafts, other=0.0)
    accepted = tl.min(tl.where(accepts & (step < count), SIZES.steps, step))

    if greedy:
        token = at(best, accepted)
    else:
        rhos = tl.full(step.shape, 1.0, tl.float32)
        if BLOCK_RULE:
            ratios = tl.where(log_ratios > -INFINITY, tl.exp(tl.minimum(log_ratios, 80.0)), 0.0)
            for i in range(SIZES.drafts):
                rhos = tl.where(step == i + 1, at(tl.minimum(rhos * ratios, 1.0), i), rhos)
            accepted = count
        token, accepted = tl.full((), FAILED, tl.int32), accepted + 1
        while token == FAILED:  # step 0 cannot fail
            accepted -= 1
            row, key, rho = first + accepted, (seed, position, accepted), at(rhos, accepted)
            draft_row = row if draft is None else draft + slot * strides[1] + accepted.to(tl.int64) * strides[2]
            p_sum = at(target_sums[0], accepted), at(target_sums[1], accepted)
            q_sum = at(draft_sums[0], accepted), at(draft_sums[1], accepted)
            rows = target + row * strides[0], p_sum, draft_row, q_sum, inverse_temperature, at(drafts, accepted)
            marked = tl.full((), 0, tl.int1) if contexts is None else tl.load(watermarking + slot) != 0
            if skips is not None:
                marked &= tl.load(skips + row) == 0
            groups = _load_groups(summaries + accepted * 2 * SIZES.groups, SIZES)
            token = tl.full((), UNDECIDED, tl.int32)
            if not FP64:
                token = by_proposals(rows, groups, rho, key, tl.where(marked, 0, ROUNDS), SIZES)
            if token == UNDECIDED:
                context = tokens if contexts is None else contexts + row * row_stride
                token = by_full_pass(rows, rho, key, marked, (context, word_stride, words, watermark_key), SIZES)
    emitted = tl.where(step == accepted, token, drafts)
    tl.store(sampled + request * (SIZES.drafts + 1) + step, emitted, mask=step <= SIZES.drafts)
    tl.store(num_sampled + request, accepted + 1)
