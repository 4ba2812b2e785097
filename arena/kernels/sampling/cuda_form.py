"""Top-k and top-p sampling in one CUDA launch. kernel.cu explains the method."""

from pathlib import Path

import torch
from torch import Tensor

from ..driver import Card, card_of
from ..launch import Kernel
from .arguments import checked
from .random_state import random_state

GROUPS = 1024
THREADS = 512
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "sample",
    "float32* probs, int64 row_stride, int32 vocab_size, int32*? top_k, float32*? top_p, int64* samples,"
    "uint64 key, uint64 offset, int64*? replays",
)


def top_k_sampling(probs: Tensor, top_k: Tensor) -> Tensor:
    return sample(probs, top_k, None)


def top_p_sampling(probs: Tensor, top_p: Tensor) -> Tensor:
    return sample(probs, None, top_p)


def top_k_top_p_sampling(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    return sample(probs, top_k, top_p)


def sample(probs: Tensor, top_k: Tensor | None, top_p: Tensor | None) -> Tensor:
    probs, top_k, top_p = checked(probs, top_k, top_p)
    card, device = card_of("probs", probs), probs.device
    (batch_size, vocab_size), row_stride = probs.shape, probs.stride(0)
    samples = torch.empty(batch_size, dtype=torch.int64, device=device)
    if batch_size == 0:
        return samples
    cluster = _cluster_size(card, batch_size, vocab_size, by_mass=top_p is not None)
    defines = {
        "TOP_K": top_k is not None,
        "TOP_P": top_p is not None,
        "THREADS": THREADS,
        "CLUSTER": cluster,
        "LINES": -(-vocab_size // (32 * GROUPS)),
        "ALIGNED": probs.data_ptr() % 16 == row_stride % 4 == vocab_size % 4 == 0,
    }
    arguments = probs, row_stride, vocab_size, top_k, top_p, samples, *random_state(device, batch_size)
    KERNEL.launch(batch_size * cluster, THREADS, *arguments, defines=defines)
    return samples


def _cluster_size(card: Card, batch_size: int, vocab_size: int, by_mass: bool) -> int:
    if card.capability < (9, 0) or vocab_size <= 8192:
        return 1
    spare = card.multiprocessors // batch_size
    if spare >= 32 and card.capability == (9, 0):  # 16 take most of a GPC, and not every GPC has room for them
        return 16
    # Top-p takes long to finish a row, and many small blocks let other rows stream meanwhile.
    return 2 if spare in (2, 3) and not by_mass else 8
