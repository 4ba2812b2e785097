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
MOST_ROWS = 256  # of one pass over the weights
SHARED_BYTES = 224 << 10
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "project_and_sample",
    "tensor_map weights, tensor_map states, int64 vocab_size, int64 width, int64 batch_size, int64 first_row,"
    "int64 num_samples, float32* temperature, uint64 seed, int64*? device_seed, int64 first_id, int64* bids,"
    "float32* logits, int64 decode",
)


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
    logits = weights.new_empty(batch_size, vocab_size if return_logits else 0, dtype=torch.float32)
    for first_row in range(0, batch_size, MOST_ROWS):
        rows = min(batch_size - first_row, MOST_ROWS)
        shape = _plan(rows)
        cluster = shape["CLUSTER"]
        clusters = min(card.multiprocessors // cluster, -(-vocab_size // (TILE * cluster)))
        KERNEL.launch(
            clusters * cluster,
            shape["THREADS"],
            weights=tensor_map(weights, TILE),
            states=tensor_map(hidden_states, shape["ROWS"] // cluster),
            vocab_size=vocab_size,
            width=width,
            batch_size=batch_size,
            first_row=first_row,
            num_samples=num_samples,
            temperature=temperature.float(),
            seed=seed,
            device_seed=device_seed,
            first_id=0 if tp is None else tp.rank * vocab_size,
            bids=bids,
            logits=logits,
            decode=tp is None and first_row + rows == batch_size,
            shared_bytes=SHARED_BYTES + 1024,
            defines={"GREEDY": bool(greedy_sampling), "LOGITS": bool(return_logits), **shape},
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
