"""Verification in two launches that build no probability tensor. The triton_*.py files explain them."""

import threading
from typing import Any

import torch
import triton
from torch import Tensor

from ..require import signed
from ..runtime.scratch import Scratch
from .triton_decide import decide
from .triton_summarise import summarise

# None of these depends on the batch, so neither does any rounding.
MOST_GROUPS, CHUNK_TOKENS, PROPOSALS = 512, 4096, 16
SUMMARISE_WARPS, DECIDE_WARPS = 4, 8
EARLY_EXIT_BYTES = 12 << 20  # with less than this in a step, the next starts too soon to learn from it

_progress = Scratch(torch.int32)  # the second launch leaves it 0 again
_lock = threading.Lock()  # so no other thread's launch may come between the two


def execute(call: Any) -> tuple[Tensor, Tensor]:
    target, draft, contexts = call.target_logits, call.draft_logits, call.contexts
    rates, skips, watermarking = call.synthetic_conditional_rates, call.watermarking_skip_mask, call.watermarking
    requests, steps, width = len(call.idx_mapping), int(call.num_speculative_steps), target.shape[1]
    draft_temperature = call.temperature if call.draft_temperature is None else call.draft_temperature
    sampled = target.new_empty(requests, steps + 1, dtype=torch.int64)
    num_sampled = target.new_empty(requests, dtype=torch.int32)
    if requests == 0:
        return sampled, num_sampled

    group = max(triton.next_power_of_2(triton.cdiv(width, MOST_GROUPS)), 32)
    groups, padded_steps = triton.next_power_of_2(triton.cdiv(width, group)), triton.next_power_of_2(steps + 1)
    chunk = min(max(CHUNK_TOKENS // group, 1), groups)
    step_bytes = requests * width * sum(x.element_size() for x in (target, draft) if x is not None)
    early_exit = step_bytes >= EARLY_EXIT_BYTES and rates is None and not call.use_block_verification
    summaries = sampled.new_empty(requests, padded_steps, 2, groups)
    progress = _progress.of_stream(target, requests * padded_steps) if early_exit else None
    indices = _dense(call.draft_sampled, call.cu_num_logits, call.pos, call.idx_mapping)
    of_slots = _dense(call.temperature.float(), draft_temperature.float(), call.seed.long())
    strides = target.stride(0), *((0, 0) if draft is None else draft.stride()[:2])
    common = target, draft, *indices, *of_slots, summaries, progress, *strides
    layout = width, width if draft is None else min(width, draft.shape[2]), padded_steps, groups, group
    context_layout = ((0, 0), 0) if contexts is None else (contexts.stride(), contexts.shape[1])
    watermark = contexts, *_dense(watermarking, skips), *context_layout, signed(call.watermark_key or 0)
    rules = steps, bool(call.use_block_verification), bool(call.use_fp64), PROPOSALS
    programs = (steps + 1) * requests * triton.cdiv(width, chunk * group)
    with _lock:
        summarise[(programs,)](*common, requests, *layout, chunk, num_warps=SUMMARISE_WARPS)
        outputs = sampled, num_sampled
        decide[(requests,)](*common, *outputs, *_dense(rates), *watermark, *layout, *rules, num_warps=DECIDE_WARPS)
    return sampled, num_sampled


def _dense(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
