"""Launches the kernel for a few hidden states. few_rows.cu explains the method."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..launch import Kernel, Launch
from ..runtime.driver import Gpu
from ..runtime.scratch import Scratch

WARPS = 16
GROUP, PIECE = 8, 8  # tokens and states of one matrix instruction, and columns of one load
ENOUGH_LOADS = 12  # for a thread; more in flight are slower
MOST_COLUMNS = 8192  # for which a block has the registers
MOST_SETS, MOST_STATE_BYTES = 2, 160 << 10  # the loads need the rest of the L1 cache
KERNEL = Kernel(
    Path(__file__).with_name("few_rows.cu"),
    "project_few_rows",
    "bfloat16* weights, int64 weight_stride, bfloat16* hidden_states, int64 state_stride, int32 pieces,"
    "int32 vocab_size, int32 batch_size, float32* temperature, uint64 seed, int64*? device_seed, int64 first_id,"
    "int64* scratch, int64* samples, float32*? logits, bool decode",
)
_scratch = Scratch(torch.int64)


def are_few(batch_size: int, width: int) -> bool:
    states_fit = batch_size <= MOST_SETS * GROUP and 2 * batch_size * width <= MOST_STATE_BYTES
    return states_fit and width <= MOST_COLUMNS and width % PIECE == 0


def plan_few_rows(gpu: Gpu, call: Any, options: dict[str, bool]) -> Launch:
    (vocab_size, width), batch_size = call.weights.shape, len(call.hidden_states)
    team, loads = _shape(width)
    blocks = min(gpu.multiprocessors, -(-vocab_size // (WARPS // team * GROUP)))
    defines = {**options, "THREADS": 32 * WARPS, "TEAM": team, "LOADS": loads, "SETS": -(-batch_size // GROUP)}
    launch = KERNEL.unchecked(gpu, blocks, 32 * WARPS, batch_size * 64 * (team * loads + 1), defines)

    def with_strides(weights: Tensor, hidden_states: Tensor, **common: Any) -> None:
        matrices = weights, weights.stride(0) // PIECE, hidden_states, hidden_states.stride(0) // PIECE
        launch(*matrices, pieces=width // PIECE, scratch=_scratch.of_stream(weights, 1 + blocks * batch_size), **common)

    return with_strides


def _shape(width: int) -> tuple[int, int]:
    """The warps that share a row of weights, and each thread's loads."""
    loads_alone = -(-width // (4 * PIECE))  # four lanes share a row
    team = next((size for size in (1, 2, 4, 8) if loads_alone <= size * ENOUGH_LOADS), WARPS)
    return team, -(-loads_alone // team)
