"""Verification in two launches that build no probability tensor. The triton_*.py files explain them."""

import threading

import torch
import triton
from torch import Tensor

from ..require import signed
from ..scratch import Scratch
from .arguments import checked_width
from .triton_decide import decide
from .triton_summarise import summarise

# None of these depends on the batch, so neither does any rounding.
MOST_GROUPS, CHUNK_TOKENS, PROPOSALS = 512, 4096, 16
SUMMARISE_WARPS, DECIDE_WARPS = 4, 8
EARLY_EXIT_BYTES = 12 << 20  # with less than this in a step, the next starts too soon to learn from it

_progress = Scratch(torch.int32)  # the second launch leaves it 0 again
_lock = threading.Lock()  # so no other thread's launch may come between the two


def rejection_sampling(
    target_logits: Tensor,
    draft_logits: Tensor | None,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    synthetic_conditional_rates: Tensor | None = None,
    use_fp64: bool = False,
    use_block_verification: bool = False,
    contexts: Tensor | None = None,
    watermarking: Tensor | None = None,
    watermarking_skip_mask: Tensor | None = None,
    watermark_key: int | None = None,
) -> tuple[Tensor, Tensor]:
    width = checked_width(locals())
    steps, rates, skips = int(num_speculative_steps), synthetic_conditional_rates, watermarking_skip_mask
    requests, device = len(idx_mapping), target_logits.device
    sampled = torch.empty(requests, steps + 1, dtype=torch.int64, device=device)
    num_sampled = torch.empty(requests, dtype=torch.int32, device=device)
    if requests == 0:
        return sampled, num_sampled

    group = max(triton.next_power_of_2(triton.cdiv(width, MOST_GROUPS)), 32)
    groups, padded_steps = triton.next_power_of_2(triton.cdiv(width, group)), triton.next_power_of_2(steps + 1)
    chunk = min(max(CHUNK_TOKENS // group, 1), groups)
    step_bytes = requests * width * sum(x.element_size() for x in (target_logits, draft_logits) if x is not None)
    early_exit = step_bytes >= EARLY_EXIT_BYTES and rates is None and not use_block_verification
    common = {
        "target": target_logits,
        "draft": draft_logits,
        "tokens": draft_sampled.contiguous(),
        "bounds": cu_num_logits.contiguous(),
        "positions": pos.contiguous(),
        "slots": idx_mapping.contiguous(),
        "temperatures": temperature.float().contiguous(),
        "seeds": seed.long().contiguous(),
        "summaries": torch.empty(requests, padded_steps, 2, groups, dtype=torch.int64, device=device),
        "progress": _progress.of_stream(target_logits, requests * padded_steps) if early_exit else None,
        "target_stride": target_logits.stride(0),
        "slot_stride": 0 if draft_logits is None else draft_logits.stride(0),
        "step_stride": 0 if draft_logits is None else draft_logits.stride(1),
        "WIDTH": width,
        "STEPS": padded_steps,
        "GROUPS": groups,
        "GROUP": group,
    }
    programs = (steps + 1) * requests * triton.cdiv(width, chunk * group)
    with torch.cuda.device_of(target_logits), _lock:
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
            watermark_key=signed(watermark_key or 0),
            MOST_DRAFTS=steps,
            BLOCK_RULE=bool(use_block_verification),
            FP64=bool(use_fp64),
            PROPOSALS=PROPOSALS,
            num_warps=DECIDE_WARPS,
            **common,
        )
    return sampled, num_sampled
