"""Verification in one CUDA launch. kernel.cu explains the method."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from ..driver import Card, card_of
from ..launch import Kernel
from ..scratch import Scratch
from .arguments import checked_width

GROUP = 512  # tokens that share a summary
SUMMARY_BYTES = 16  # of both rows
MOST_STEPS = 32  # a lane for each
MOST_UNBOUNDED = 16  # requests, for which reading whole draft rows is faster
TYPES = {torch.float32: 1, torch.bfloat16: 2, torch.float16: 3}
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "verify",
    "float32|bfloat16|float16* target, int64 target_stride,"
    "float32|bfloat16|float16*? draft, int64 slot_stride, int64 step_stride,"
    "int32|int64* tokens, int64 token_stride, int32|int64* positions, int64 position_stride,"
    "int32* bounds, int32* slots, float32* temperatures, int64* seeds, int64* sampled, int32* num_sampled,"
    "int64*? ballots, float32*? rates, bool fp64, bool*? watermarking,"
    "int32|int64*? contexts, int64 context_stride, int64 word_stride, int64 context_length,"
    "bool*? skips, int64 skip_stride, uint64 watermark_key",
)
_ballots = Scratch(torch.int64)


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
    card, steps = card_of("target_logits", target_logits.device), int(num_speculative_steps) + 1
    requests, device = len(idx_mapping), target_logits.device
    sampled = torch.empty(requests, steps, dtype=torch.int64, device=device)
    num_sampled = torch.empty(requests, dtype=torch.int32, device=device)
    if requests == 0:
        return sampled, num_sampled
    if steps > MOST_STEPS:
        raise NotImplementedError(f"takes up to {MOST_STEPS - 1} drafts")
    logits = [x for x in (target_logits, draft_logits) if x is not None]
    offsets = [n for x in logits for n in (x.data_ptr() // x.element_size(), *x.stride()[:-1])]
    independent = not use_block_verification and synthetic_conditional_rates is None
    defines = {
        "WIDTH": width,
        "STEPS": steps,
        "TARGET": TYPES[target_logits.dtype],
        "DRAFT": 0 if draft_logits is None else TYPES[draft_logits.dtype],
        "ALIGNED": all(n % 4 == 0 for n in (width, *offsets)),
        "BLOCK_RULE": bool(use_block_verification),
        **_plan(card, requests, steps if independent else 1, draft_logits is not None),
    }
    skips = None if watermarking_skip_mask is None else watermarking_skip_mask.bool()
    clusters, own_steps = (requests * steps, 1) if defines["SPREAD"] else (requests, steps)
    KERNEL.launch(
        clusters * defines["CLUSTER"],
        defines["THREADS"],
        target=target_logits,
        target_stride=_stride(target_logits, 0),
        draft=draft_logits,
        slot_stride=_stride(draft_logits, 0),
        step_stride=_stride(draft_logits, 1),
        tokens=draft_sampled,
        token_stride=_stride(draft_sampled, 0),
        positions=pos,
        position_stride=_stride(pos, 0),
        bounds=_dense(cu_num_logits, torch.int32),
        slots=_dense(idx_mapping, torch.int32),
        temperatures=_dense(temperature, torch.float32),
        seeds=_dense(seed, torch.int64),
        sampled=sampled,
        num_sampled=num_sampled,
        ballots=_ballots.of_stream(sampled, requests) if defines["SPREAD"] else None,
        rates=_dense(synthetic_conditional_rates, torch.float32),
        fp64=bool(use_fp64),
        watermarking=_dense(watermarking, torch.bool),
        contexts=contexts,
        context_stride=_stride(contexts, 0),
        word_stride=_stride(contexts, 1),
        context_length=0 if contexts is None else contexts.shape[1],
        skips=skips,
        skip_stride=_stride(skips, 0),
        watermark_key=watermark_key or 0,
        shared_bytes=SUMMARY_BYTES * own_steps * -(-width // GROUP),
        defines=defines,
    )
    return sampled, num_sampled


def _stride(tensor: Tensor | None, axis: int) -> int:
    """In bytes."""
    return 0 if tensor is None else tensor.stride(axis) * tensor.element_size()


def _dense(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if tensor is None else tensor.to(dtype).contiguous()


@cache
def _plan(card: Card, requests: int, independent_steps: int, with_draft: bool) -> dict[str, int]:
    """The launch's shape. All clusters should run at once."""
    major = card.capability[0]
    sizes = (16, 8, 4, 2) if major == 9 else (8, 4, 2) if major > 9 else ()
    # Without draft rows there is less to read, rejections come sooner, and the few long requests set the time.
    most_spread, blocks = (32, 2 * card.multiprocessors) if with_draft else (16, 4 * card.multiprocessors)
    spread = independent_steps > 1 and requests * independent_steps <= most_spread
    clusters = requests * independent_steps if spread else requests
    cluster = next((size for size in sizes if size * clusters <= blocks), 1)
    few = clusters <= 4  # latency counts for more than traffic
    threads = 512 if few or cluster == 1 else 256
    resident = 1024 // threads
    if few or (with_draft and cluster > 1):  # fewer blocks are enough, and each gets more registers
        resident -= 1
    bounded = with_draft and requests > MOST_UNBOUNDED
    return {"THREADS": threads, "RESIDENT": resident, "CLUSTER": cluster, "SPREAD": spread, "BOUNDED": bounded}
