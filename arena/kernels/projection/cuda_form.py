"""Fused projection and sampling for Hopper. kernel.cu explains the method."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..driver import card_of
from ..launch import Kernel, tensor_map
from .arguments import aligned, checked_seed
from .exchange import winners

TILE = 128  # tokens
DEPTH = 64  # columns of one copy: 128 bytes, the width of the swizzle
MOST_ROWS = 256  # that a block has the registers for
SHARED_BYTES = 224 << 10
DRAWS = (
    "int64 vocab_size, int64 batch_size, int64 num_samples, float32* temperature, uint64 seed, int64*? device_seed,"
    "int64 first_id, int64* bids, float32* logits, int64 decode"
)
FUSED = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "project_and_sample",
    f"tensor_map weights, tensor_map states, int64 width, {DRAWS}",
)
STORED = Kernel(Path(__file__).with_name("stored.cu"), "sample_stored", DRAWS)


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
    bids = weights.new_zeros(batch_size * num_samples + 1, dtype=torch.int64)  # the last counts finished blocks
    draws: dict[str, Any] = {
        "vocab_size": vocab_size,
        "batch_size": batch_size,
        "num_samples": num_samples,
        "temperature": temperature.float(),
        "seed": seed,
        "device_seed": device_seed,
        "first_id": 0 if tp is None else tp.rank * vocab_size,
        "bids": bids,
        "decode": tp is None,
    }
    defines: dict[str, int] = {"GREEDY": bool(greedy_sampling)}
    if not 0 < batch_size <= MOST_ROWS:  # storing the logits then costs less than a second pass over the weights
        logits = torch.mm(hidden_states, weights.T, out_dtype=torch.float32)
        STORED.launch(2 * card.multiprocessors, 256, logits=logits, defines=defines, **draws)
    else:
        logits = weights.new_empty(batch_size, vocab_size if return_logits else 0, dtype=torch.float32)
        defines |= {"LOGITS": bool(return_logits), **_plan(batch_size)}
        cluster = defines["CLUSTER"]
        blocks = cluster * min(card.multiprocessors // cluster, -(-vocab_size // (TILE * cluster)))
        operands = tensor_map(weights, TILE), tensor_map(hidden_states, defines["ROWS"] // cluster), width
        shared_bytes = SHARED_BYTES + 1024
        FUSED.launch(
            blocks, defines["THREADS"], *operands, logits=logits, shared_bytes=shared_bytes, defines=defines, **draws
        )
    samples = bids[:-1].view(batch_size, num_samples)
    samples = samples if tp is None else winners(samples, tp)
    return (samples, logits) if return_logits else samples


def _plan(rows: int) -> dict[str, int]:
    """A warpgroup for each 64 rows. Large batches share their copies of the rows, which would saturate L2."""
    groups = -(-rows // 64)
    cluster, copies = (2, 1) if groups > 1 else (1, 2)
    return {
        "THREADS": 128 * groups + 32,
        "ROWS": 64 * groups if groups > 1 else rows + -rows % 8,
        "CLUSTER": cluster,
        "COPIES": copies,
        "STAGES": SHARED_BYTES // (copies * (TILE + 64 * groups) * DEPTH * 2),
    }
