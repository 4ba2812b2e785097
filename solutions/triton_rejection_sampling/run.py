"""Verification in two launches that build no probability tensor. See summarise.py, decide.py and draw.py."""

from functools import cache

import torch
import triton
from torch import Tensor

from .arguments import check_logits, check_modes
from .decide import decide
from .summarise import summarise

# None of these depends on the batch, so neither does any rounding.
MOST_GROUPS, CHUNK_TOKENS, PROPOSALS = 512, 4096, 16
SUMMARISE_WARPS, DECIDE_WARPS = 4, 8
EARLY_EXIT_BYTES = 12 << 20  # with less than this in a step, the next starts too soon to learn from it


def run(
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
    steps, rates, skips = num_speculative_steps, synthetic_conditional_rates, watermarking_skip_mask
    width = check_logits(target_logits, draft_logits, steps)
    check_modes(rates, use_block_verification, contexts, watermarking, skips, watermark_key)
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
    shared = (
        target_logits,
        draft_logits,
        *(x.contiguous() for x in (draft_sampled, cu_num_logits, pos, idx_mapping, temperature, seed)),
        torch.empty(requests, padded_steps, 2, groups, dtype=torch.float32, device=device),
        _zeros(device, requests * padded_steps) if early_exit else None,
        target_logits.stride(0),
        *((0, 0) if draft_logits is None else draft_logits.stride()[:2]),
    )
    sizes = width, padded_steps, groups, group
    with torch.cuda.device_of(target_logits):
        programs = (steps + 1) * requests * triton.cdiv(width, chunk * group)
        summarise[(programs,)](*shared, requests, *sizes, chunk, num_warps=SUMMARISE_WARPS)
        decide[(requests,)](
            *(*shared, sampled, num_sampled, None if rates is None else rates.contiguous()),
            *(contexts, None if watermarking is None else watermarking.contiguous(), skips),
            (*((0, 0) if contexts is None else contexts.stride()), 0 if skips is None else skips.stride(0)),
            0 if contexts is None else contexts.shape[1],
            ((watermark_key or 0) + (1 << 63)) % (1 << 64) - (1 << 63),
            *(*sizes, steps, use_block_verification, use_fp64, PROPOSALS),
            num_warps=DECIDE_WARPS,
        )
    return sampled, num_sampled


def _zeros(device: torch.device, count: int) -> Tensor:
    """The second launch leaves them 0 again, so each stream keeps its own and saves a launch."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return torch.zeros(count, dtype=torch.int32, device=device)
    return _kept_zeros(torch.cuda.current_stream(device), triton.next_power_of_2(count))


@cache
def _kept_zeros(stream: torch.cuda.Stream, count: int) -> Tensor:
    return torch.zeros(count, dtype=torch.int32, device=stream.device)
