"""Fused projection and sampling for Hopper. kernel.cu explains the method."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..driver import card_of
from ..launch import Kernel, tensor_map
from ..scratch import Scratch
from .arguments import aligned, checked_seed
from .exchange import winners

TILE = 128  # tokens
DEPTH = 64  # columns of one copy: 128 bytes, the width of the swizzle
SLAB, MOST_SLABS = 64, 6  # rows of one matrix instruction, and how many a block has the registers for
SHARED_BYTES = 224 << 10
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "project_and_sample",
    "tensor_map weight_map, tensor_map state_map, int32 width, int32 vocab_size, int32 batch_size, int32 num_samples,"
    "float32* temperature, uint64 seed, int64*? device_seed, int64 first_id, int64* bids, int64* samples,"
    "float32* logits, bool decode",
)
_bids = Scratch(torch.int64)


def fused_mm_sampling(
    weights: Tensor,
    hidden_states: Tensor,
    num_samples: int,
    temperature: Tensor,
    seed: int | Tensor,
    greedy_sampling: bool = False,
    tp: Any = None,
    return_logits: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    seed, device_seed = checked_seed(weights, hidden_states, num_samples, temperature, seed)
    card = card_of("weights", weights.device)
    if card.capability != (9, 0):
        raise NotImplementedError("needs a Hopper card")
    weights, hidden_states = aligned(weights), aligned(hidden_states)
    (vocab_size, width), batch_size = weights.shape, len(hidden_states)
    samples = weights.new_empty(batch_size, num_samples, dtype=torch.int64)
    logits = weights.new_empty(batch_size, vocab_size if return_logits else 0, dtype=torch.float32)
    if batch_size:
        options = {"GREEDY": bool(greedy_sampling), "LOGITS": bool(return_logits), "ONE_SAMPLE": num_samples == 1}
        defines = {**options, **_plan(batch_size)}
        cluster = defines["CLUSTER"]
        tasks = defines["CHUNKS"] * -(-vocab_size // (TILE * cluster))
        KERNEL.launch(
            cluster * min(card.multiprocessors // cluster, tasks),
            defines["THREADS"],
            weight_map=tensor_map(weights, TILE),
            state_map=tensor_map(hidden_states, defines["ROWS"] // cluster),
            width=width,
            vocab_size=vocab_size,
            batch_size=batch_size,
            num_samples=num_samples,
            temperature=temperature.float(),
            seed=seed,
            device_seed=device_seed,
            first_id=0 if tp is None else tp.rank * vocab_size,
            bids=_bids.of_stream(samples, samples.numel() + 1),
            samples=samples,
            logits=logits,
            decode=tp is None,
            shared_bytes=SHARED_BYTES + 1024,
            defines=defines,
        )
    samples = samples if tp is None else winners(samples, tp)
    return (samples, logits) if return_logits else samples


@cache
def _plan(batch_size: int) -> dict[str, int]:
    """Large batches share their copies of the rows, which would saturate L2. One more warpgroup does the copying."""
    chunks = -(-batch_size // (SLAB * MOST_SLABS))
    slabs = -(-batch_size // (SLAB * chunks))
    cluster, copies = (2, 1) if slabs > 1 else (1, 2)
    warpgroups, state_stages = (slabs, 4) if slabs <= 4 else (3, 3)
    stage_rows = SHARED_BYTES // (copies * DEPTH * 2)  # of all stages together
    return {
        "THREADS": 128 * (warpgroups + 1),
        "ROWS": min(SLAB * slabs, batch_size + -batch_size % (8 * cluster)),
        "SLABS": slabs,
        "CHUNKS": chunks,
        "CLUSTER": cluster,
        "COPIES": copies,
        "STATE_STAGES": state_stages,
        "WEIGHT_STAGES": (stage_rows - state_stages * slabs * SLAB) // TILE,
    }
