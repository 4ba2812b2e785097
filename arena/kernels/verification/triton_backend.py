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
    requests, steps, width, device = (
        len(call.idx_mapping),
        int(call.num_speculative_steps),
        target.shape[1],
        target.device,
    )
    draft_temperature = call.temperature if call.draft_temperature is None else call.draft_temperature
    sampled = torch.empty(requests, steps + 1, dtype=torch.int64, device=device)
    num_sampled = torch.empty(requests, dtype=torch.int32, device=device)
    if requests == 0:
        return sampled, num_sampled

    group = max(triton.next_power_of_2(triton.cdiv(width, MOST_GROUPS)), 32)
    groups, padded_steps = triton.next_power_of_2(triton.cdiv(width, group)), triton.next_power_of_2(steps + 1)
    chunk = min(max(CHUNK_TOKENS // group, 1), groups)
    step_bytes = requests * width * sum(x.element_size() for x in (target, draft) if x is not None)
    early_exit = step_bytes >= EARLY_EXIT_BYTES and rates is None and not call.use_block_verification
    common = {
        "target": target,
        "draft": draft,
        "tokens": call.draft_sampled.contiguous(),
        "bounds": call.cu_num_logits.contiguous(),
        "positions": call.pos.contiguous(),
        "slots": call.idx_mapping.contiguous(),
        "temperatures": call.temperature.float().contiguous(),
        "draft_temperatures": draft_temperature.float().contiguous(),
        "seeds": call.seed.long().contiguous(),
        "summaries": torch.empty(requests, padded_steps, 2, groups, dtype=torch.int64, device=device),
        "progress": _progress.of_stream(target, requests * padded_steps) if early_exit else None,
        "target_stride": target.stride(0),
        "slot_stride": 0 if draft is None else draft.stride(0),
        "step_stride": 0 if draft is None else draft.stride(1),
        "WIDTH": width,
        "DRAFT_WIDTH": width if draft is None else min(width, draft.shape[2]),
        "STEPS": padded_steps,
        "GROUPS": groups,
        "GROUP": group,
    }
    programs = (steps + 1) * requests * triton.cdiv(width, chunk * group)
    with _lock:
        summarise[(programs,)](requests=requests, CHUNK=chunk, num_warps=SUMMARISE_WARPS, **common)
        decide[(requests,)](
            sampled=sampled,
            num_sampled=num_sampled,
            rates=None if rates is None else rates.contiguous(),
            contexts=contexts,
            watermarking=None if watermarking is None else watermarking.contiguous(),
            skips=None if skips is None else skips.contiguous(),
            context_strides=(0, 0) if contexts is None else contexts.stride(),
            context_length=0 if contexts is None else contexts.shape[1],
            watermark_key=signed(call.watermark_key or 0),
            MOST_DRAFTS=steps,
            BLOCK_RULE=bool(call.use_block_verification),
            FP64=bool(call.use_fp64),
            PROPOSALS=PROPOSALS,
            num_warps=DECIDE_WARPS,
            **common,
        )
    return sampled, num_sampled
