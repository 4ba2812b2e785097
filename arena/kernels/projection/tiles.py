"""Launches the kernel for any batch. tiles.cu explains the method."""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..driver import Card
from ..launch import Kernel, tensor_map
from ..scratch import Scratch

TILE = 128  # tokens
DEPTH = 64  # columns of one copy: 128 bytes, the width of the swizzle
SLAB, MOST_SLABS = 64, 6  # rows of one matrix instruction, and how many a block has the registers for
SHARED_BYTES = 224 << 10
KERNEL = Kernel(
    Path(__file__).with_name("tiles.cu"),
    "project_and_sample",
    "tensor_map weight_map, tensor_map state_map, int32 width, int32 vocab_size, int32 batch_size, int32 num_samples,"
    "float32* temperature, uint64 seed, int64*? device_seed, int64 first_id, int64* bids, int64* samples,"
    "float32* logits, bool decode",
)
_bids = Scratch(torch.int64)


def launch_tiles(card: Card, weights: Tensor, hidden_states: Tensor, options: dict[str, bool], **common: Any) -> None:
    (vocab_size, width), (batch_size, num_samples) = weights.shape, common["samples"].shape
    defines = {**options, "ONE_SAMPLE": num_samples == 1, **_plan(batch_size)}
    cluster = defines["CLUSTER"]
    tasks = defines["CHUNKS"] * -(-vocab_size // (TILE * cluster))
    KERNEL.launch(
        cluster * min(card.multiprocessors // cluster, tasks),
        defines["THREADS"],
        weight_map=tensor_map(weights, TILE),
        state_map=tensor_map(hidden_states, defines["ROWS"] // cluster),
        width=width,
        num_samples=num_samples,
        bids=_bids.of_stream(weights, batch_size * num_samples + 1),
        shared_bytes=SHARED_BYTES + 1024,
        defines=defines,
        **common,
    )


@cache
def _plan(batch_size: int) -> dict[str, int]:
    """Large batches share their copies of the rows, which would saturate L2. One more warpgroup does the copying."""
    chunks = -(-batch_size // (SLAB * MOST_SLABS))
    slabs = -(-batch_size // (SLAB * chunks))
    cluster, copies = min(slabs, 2), 2 if slabs <= 2 else 1
    warpgroups = slabs if slabs <= 4 else 3
    state_stages = 4 if slabs in (1, 3, 4) else 3  # the weights need the rest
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
