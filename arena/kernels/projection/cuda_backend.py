"""Fused projection and sampling for Hopper: few_rows.cu for a few hidden states, and tiles.cu for any batch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..launch import Kernel, Launch, tensor_map
from ..runtime.driver import Gpu, gpu_of
from ..runtime.scratch import Scratch
from .arguments import aligned, seed_of
from .exchange import winners

WARPS = 16
GROUP, PIECE = 8, 8  # tokens and states of one matrix instruction, and columns of one load
ENOUGH_LOADS = 12  # for a thread; more in flight are slower
MOST_COLUMNS = 8192  # for which a block has the registers
MOST_SETS, MOST_STATE_BYTES = 2, 160 << 10  # the loads need the rest of the L1 cache
FEW_ROWS = Kernel(
    Path(__file__).with_name("few_rows.cu"),
    "project_few_rows",
    "bfloat16* weights, int64 weight_stride, bfloat16* hidden_states, int64 state_stride, int32 pieces,"
    "int32 vocab_size, int32 batch_size, float32* temperature, uint64 seed, int64*? device_seed, int64 first_id,"
    "int64* scratch, int64* samples, float32*? logits, bool decode",
)

TILE = 128  # tokens
DEPTH = 64  # columns of one copy: 128 bytes, the width of the swizzle
SLAB, MOST_SLABS = 64, 6  # rows of one matrix instruction, and how many a block has the registers for
SHARED_BYTES = 224 << 10
TILES = Kernel(
    Path(__file__).with_name("tiles.cu"),
    "project_and_sample",
    "tensor_map weight_map, tensor_map state_map, int32 width, int32 vocab_size, int32 batch_size, int32 num_samples,"
    "float32* temperature, uint64 seed, int64*? device_seed, int64 first_id, int64* pairs, int64* samples,"
    "float32*? logits, bool decode",
)
_best_of_blocks, _pairs = Scratch(torch.int64), Scratch(torch.int64)


def plan(call: Any) -> Callable[[Any], Any]:
    gpu, (vocab_size, width), batch_size = gpu_of("weights", call.weights), call.weights.shape, len(call.hidden_states)
    if gpu.capability != (9, 0) or gpu.largest_cluster < 2:
        raise NotImplementedError("needs a Hopper GPU")
    states_fit = batch_size <= MOST_SETS * GROUP and 2 * batch_size * width <= MOST_STATE_BYTES
    few = call.num_samples == 1 and states_fit and width <= MOST_COLUMNS and width % PIECE == 0
    options = {"GREEDY": bool(call.greedy_sampling), "LOGITS": bool(call.return_logits)}
    launch = (_plan_few_rows if few else _plan_tiles)(gpu, call, options) if batch_size else lambda *arguments: None

    def execute(call: Any) -> Any:
        samples, tp = call.weights.new_empty(batch_size, call.num_samples, dtype=torch.int64), call.tp
        logits = call.weights.new_empty(batch_size, vocab_size, dtype=torch.float32) if call.return_logits else None
        draws = call.temperature.float(), *seed_of(call), 0 if tp is None else tp.rank * vocab_size
        launch(aligned(call.weights), aligned(call.hidden_states), draws, (samples, logits, tp is None))
        samples = samples if tp is None else winners(samples, tp)
        return samples if logits is None else (samples, logits)

    return execute


def _plan_few_rows(gpu: Gpu, call: Any, options: dict[str, bool]) -> Launch:
    (vocab_size, width), batch_size = call.weights.shape, len(call.hidden_states)
    loads_alone = -(-width // (4 * PIECE))  # four lanes share a row of weights, and then a team of warps
    team = next((size for size in (1, 2, 4, 8) if loads_alone <= size * ENOUGH_LOADS), WARPS)
    loads, blocks = -(-loads_alone // team), min(gpu.multiprocessors, -(-vocab_size // (WARPS // team * GROUP)))
    defines = {**options, "THREADS": 32 * WARPS, "TEAM": team, "LOADS": loads, "SETS": -(-batch_size // GROUP)}
    launch = FEW_ROWS.unchecked(gpu, blocks, 32 * WARPS, batch_size * 64 * (team * loads + 1), defines)

    def with_strides(weights: Tensor, hidden_states: Tensor, draws: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        matrices = weights, weights.stride(0) // PIECE, hidden_states, hidden_states.stride(0) // PIECE
        scratch = _best_of_blocks.of_stream(weights, 1 + blocks * batch_size)
        launch(*matrices, width // PIECE, vocab_size, batch_size, *draws, scratch, *results)

    return with_strides


def _plan_tiles(gpu: Gpu, call: Any, options: dict[str, bool]) -> Launch:
    (vocab_size, width), batch_size, num_samples = call.weights.shape, len(call.hidden_states), int(call.num_samples)
    defines = {**options, "ONE_SAMPLE": num_samples == 1, **_tiling(batch_size)}
    cluster = defines["CLUSTER"]
    tasks = defines["CHUNKS"] * -(-vocab_size // (TILE * cluster))
    blocks = cluster * min(gpu.multiprocessors // cluster, tasks)
    launch = TILES.unchecked(gpu, blocks, defines["THREADS"], SHARED_BYTES + 1024, defines)

    def with_maps(weights: Tensor, hidden_states: Tensor, draws: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        maps = tensor_map(weights, TILE), tensor_map(hidden_states, defines["ROWS"] // cluster)
        pairs = _pairs.of_stream(weights, batch_size * num_samples + 1)
        launch(*maps, width, vocab_size, batch_size, num_samples, *draws, pairs, *results)

    return with_maps


def _tiling(batch_size: int) -> dict[str, int]:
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
