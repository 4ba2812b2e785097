"""Refuses arguments that make no sense together."""

import torch
from torch import Tensor


def check_logits(target_logits: Tensor, draft_logits: Tensor | None, steps: int) -> int:
    """Returns the number of columns that count."""
    widths = []
    for name, logits, ndim in ("target_logits", target_logits, 2), ("draft_logits", draft_logits, 3):
        if logits is None:
            continue
        if logits.ndim != ndim or logits.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise ValueError(f"{name} must have {ndim} axes of floats, not {logits.dtype}{list(logits.shape)}")
        if logits.shape[-1] > 1 and logits.stride(-1) != 1:
            raise ValueError(f"{name} must have a last stride of 1")
        widths.append(logits.shape[-1])
    if draft_logits is not None and draft_logits.shape[1] < steps:
        raise ValueError(f"draft_logits has {draft_logits.shape[1]} steps, but num_speculative_steps is {steps}")
    return min(widths)


def check_modes(
    rates: Tensor | None,
    block: bool,
    contexts: Tensor | None,
    marked: Tensor | None,
    skips: Tensor | None,
    key: int | None,
) -> None:
    if rates is not None and block:
        raise ValueError("synthetic_conditional_rates cannot be combined with use_block_verification")
    if not (contexts is None) == (marked is None) == (key is None):
        raise ValueError("give all of contexts, watermarking and watermark_key, or none")
    if skips is not None and contexts is None:
        raise ValueError("watermarking_skip_mask needs contexts")
    if key is not None and not 0 <= key < 1 << 64:
        raise ValueError(f"watermark_key must be from 0 to 2^64 - 1, not {key}")
