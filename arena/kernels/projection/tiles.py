"""Launches the kernel for any batch. tiles.cu explains the method."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..launch import Kernel, Launch, tensor_map
from ..runtime.driver import Gpu
from ..runtime.scratch import Scratch

TILE = 128  # tokens
DEPTH = 64  # columns of one copy: 128 bytes, the width of the swizzle
SLAB, MOST_SLABS = 64, 6  # rows of one matrix instruction, and how many a block has the registers for
SHARED_BYTES = 224 << 10
KERNEL = Kernel(
    Path(__file__).with_name("tiles.cu"),
    "project_and_sample",
    "tensor_map weight_map, tensor_map state_map, int32 width, int32 vocab_size, int32 batch_size, int32 num_samples,"
    "float32* temperature, uint64 seed, int64*? device_seed, int64 first_id, int64* pairs, int64* samples,"
    "float32*? logits, bool decode",
)
_pairs = Scratch(torch.int64)


def plan_tiles(gpu: Gpu, call: Any, options: dict[str, bool]) -> Launch:
    (vocab_size, width), batch_size, num_samples = call.weights.shape, len(call.hidden_states), int(call.num_samples)
    defines = {**options, "ONE_SAMPLE": num_samples == 1, **_shape(batch_size)}
    cluster = defines["CLUSTER"]
    tasks = defines["CHUNKS"] * -(-vocab_size // (TILE * cluster))
    blocks = cluster * min(gpu.multiprocessors // cluster, tasks)
    launch = KERNEL.unchecked(gpu, blocks, defines["THREADS"], SHARED_BYTES + 1024, defines)

    def with_maps(weights: Tensor, hidden_states: Tensor, **common: Any) -> None:
        maps = tensor_map(weights, TILE), tensor_map(hidden_states, defines["ROWS"] // cluster)
        pairs = _pairs.of_stream(weights, batch_size * num_samples + 1)
        launch(*maps, width=width, num_samples=num_samples, pairs=pairs, **common)

    return with_maps


def _shape(batch_size: int) -> dict[str, int]:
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
