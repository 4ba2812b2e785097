"""Verification in one CUDA launch. kernel.cu explains the method."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from . import nvrtc
from .arguments import check_logits, check_modes

GROUP = 512  # tokens that share a summary
MOST_STEPS = 32  # a lane for each
TYPES = {torch.float32: 1, torch.bfloat16: 2, torch.float16: 3}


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
    steps, rates, skips = num_speculative_steps + 1, synthetic_conditional_rates, watermarking_skip_mask
    width = check_logits(target_logits, draft_logits, num_speculative_steps)
    check_modes(rates, use_block_verification, contexts, watermarking, skips, watermark_key)
    if not target_logits.is_cuda:
        raise ValueError(f"target_logits must be on a CUDA device, not {target_logits.device}")
    requests, device = len(idx_mapping), target_logits.device
    sampled = torch.empty(requests, steps, dtype=torch.int64, device=device)
    num_sampled = torch.empty(requests, dtype=torch.int32, device=device)
    if requests == 0:
        return sampled, num_sampled
    shape, room = _plan(device.index, requests, draft_logits is not None)
    shared_bytes = 8 * steps * -(-width // GROUP)
    if steps > MOST_STEPS or shared_bytes > room:
        raise NotImplementedError(f"{num_speculative_steps} drafts of {width} tokens are too many")
    logits = [x for x in (target_logits, draft_logits) if x is not None]
    offsets = [n for x in logits for n in (x.data_ptr() // x.element_size(), *x.stride()[:-1])]
    with torch.cuda.device_of(target_logits):
        nvrtc.launch(
            "verify",
            requests * shape["CLUSTER"],
            *(*_strided(target_logits, 1), *_strided(draft_logits, 2), *_strided(draft_sampled, 1), *_strided(pos, 1)),
            *(cu_num_logits.int().contiguous(), idx_mapping.int().contiguous()),
            *(temperature.float().contiguous(), seed.long().contiguous(), sampled, num_sampled),
            *(None if rates is None else rates.float().contiguous(), use_fp64),
            None if watermarking is None else watermarking.bool().contiguous(),
            *(*_strided(contexts, 2), 0 if contexts is None else contexts.shape[1], *_strided(skips, 1), watermark_key),
            shared_bytes=shared_bytes,
            WIDTH=width,
            STEPS=steps,
            TARGET=TYPES[target_logits.dtype],
            DRAFT=0 if draft_logits is None else TYPES[draft_logits.dtype],
            ALIGNED=all(n % 4 == 0 for n in (width, *offsets)),
            BLOCK_RULE=bool(use_block_verification),
            **shape,
        )
    return sampled, num_sampled


def _strided(tensor: Tensor | None, axes: int) -> tuple[Tensor | int | None, ...]:
    """The tensor, and its first strides in bytes."""
    return tensor, *(0 if tensor is None else tensor.stride(axis) * tensor.element_size() for axis in range(axes))


@cache
def _plan(device: int, requests: int, with_draft: bool) -> tuple[dict[str, int], int]:
    """The launch's shape, and the shared memory that a block may ask for. All clusters should run at once."""
    card: Any = torch.cuda.get_device_properties(device)
    sizes = (16, 8, 4, 2) if card.major == 9 else (8, 4, 2) if card.major > 9 else ()
    # Without draft rows there is less to read, and the few requests that go on for longest set the time.
    blocks = (2 if with_draft else 4) * card.multi_processor_count
    cluster = next((size for size in sizes if size * requests <= blocks), 1)
    few = requests <= 4  # latency counts for more than traffic
    shape = {"THREADS": 512 if few or cluster == 1 else 256, "CLUSTER": cluster, "AHEAD": few}
    return shape, card.shared_memory_per_block_optin - 2048
