"""Fused projection and sampling in Triton."""

from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from ..require import signed
from .arguments import aligned, seed_of
from .exchange import winners
from .triton_kernels import project_and_sample

TILE = 128
DEPTH = 64


def execute(call: Any) -> Any:
    weights, hidden_states, (seed, device_seed) = aligned(call.weights), aligned(call.hidden_states), seed_of(call)
    num_samples, tp = call.num_samples, call.tp
    (vocab_size, width), batch_size = weights.shape, len(hidden_states)
    pairs = weights.new_zeros(batch_size, num_samples, dtype=torch.int64)
    logits = weights.new_empty(batch_size, vocab_size, dtype=torch.float32) if call.return_logits else None
    rows = min(max(triton.next_power_of_2(batch_size), 16), 256)
    multiprocessors, stages = 1, 2
    if weights.is_cuda:
        gpu: Any = torch.cuda.get_device_properties(weights.device)
        multiprocessors = gpu.multi_processor_count
        stages = min(gpu.shared_memory_per_block_optin // ((rows + TILE) * DEPTH * 2), 6)
    if batch_size:
        grid = min(multiprocessors, triton.cdiv(vocab_size, TILE)), triton.cdiv(batch_size, rows)
        tiled = TensorDescriptor.from_tensor
        matrices = tiled(weights, [TILE, DEPTH]), tiled(hidden_states, [rows, DEPTH]), vocab_size, width, batch_size
        draws = int(num_samples), call.temperature, signed(seed), device_seed, 0 if tp is None else tp.rank * vocab_size
        layout, warps = (bool(call.greedy_sampling), rows, TILE, DEPTH), 8 if rows > 64 else 4
        project_and_sample[grid](*matrices, *draws, pairs, logits, *layout, num_warps=warps, num_stages=stages)
    samples = winners(pairs, tp)
    return samples if logits is None else (samples, logits)
