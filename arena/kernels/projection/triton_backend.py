"""Fused projection and sampling. Each tile draws one of its tokens, and competes with its log-sum-exp plus a Gumbel."""

from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from ..require import signed
from ..triton_math import INFINITY, gumbel, inverse_cdf, key_of, uniform
from .arguments import aligned, seed_of
from .exchange import winners

TILE, DEPTH = 128, 64  # tokens and columns of one block of weights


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


@triton.jit(do_not_specialize=["seed", "first_id"])
def project_and_sample(
    weights: tl.tensor_descriptor, states: tl.tensor_descriptor, vocab_size: tl.tensor, width: tl.tensor,
    batch_size: tl.tensor, num_samples: tl.tensor, temperature: tl.tensor, seed: tl.int64, device_seed: tl.tensor,
    first_id: tl.int32, pairs: tl.tensor, logits: tl.tensor,
    GREEDY: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    if device_seed is not None:
        seed = tl.load(device_seed)
    scale = 1.44269504 / tl.maximum(tl.load(temperature).to(tl.float32), 2.0**-80)  # at 0, a largest logit wins
    rows, lanes = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.arange(0, TILE)[None, :]
    for token in range(tl.program_id(0) * TILE, vocab_size, tl.num_programs(0) * TILE):
        z = tl.zeros((ROWS, TILE), tl.float32)
        for column in range(0, width, DEPTH):
            z = tl.dot(states.load([tl.program_id(1) * ROWS, column]), weights.load([token, column]).T, z)
        real = token + lanes < vocab_size
        if logits is not None:
            places = rows[:, None].to(tl.int64) * vocab_size + token + lanes
            tl.store(logits + places, z, mask=real & (rows[:, None] < batch_size))
        z = tl.where(real, z, -INFINITY)
        top = tl.max(z, 1)
        if not GREEDY:
            z = tl.exp2((z - top[:, None]) * scale)
            total = tl.sum(z, 1)
        for sample in range(num_samples):
            if GREEDY:
                score, chosen = top, tl.min(tl.where(z == top[:, None], lanes, TILE), 1)
            else:
                inner, outer, _, _ = tl.philox(seed, rows * 0 + first_id + token, rows, rows * 0 + sample, rows * 0)
                score = top * scale + (tl.log2(total) + gumbel(outer) * 1.44269504)
                chosen = inverse_cdf(z, uniform(inner) * total)
            pair = key_of(score).to(tl.int64) << 31 | 2147483647 - tl.minimum(token + chosen, vocab_size - 1) - first_id
            tl.atomic_max(pairs + rows.to(tl.int64) * num_samples + sample, pair, mask=rows < batch_size, sem="relaxed")
