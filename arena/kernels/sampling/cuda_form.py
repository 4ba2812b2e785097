"""Top-k and top-p sampling in one CUDA launch. kernel.cu explains the method."""

from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from ..driver import Card, card_of
from ..launch import Kernel, Launch
from .arguments import checked
from .random_state import random_state

GROUPS = 1024
THREADS = 512
LISTED_TOKENS = 10240  # at k = GROUPS, about 7,700 tokens of a flat row reach the least maximum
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
    (batch_size, vocab_size), (row_stride, _) = probs.shape, probs.stride()
    aligned = not (probs.data_ptr() % 16 or (row_stride | vocab_size) % 4)
    launch = _plan(probs.device, batch_size, vocab_size, top_k is not None, top_p is not None, aligned)
    samples = torch.empty_like(top_p if top_k is None else top_k, dtype=torch.int64)  # type: ignore[arg-type]
    launch(probs, row_stride, vocab_size, top_k, top_p, samples, *random_state(probs))
    return samples


@lru_cache(4096)
def _plan(device: torch.device, batch_size: int, vocab_size: int, top_k: bool, top_p: bool, aligned: bool) -> Launch:
    card = card_of("probs", device)
    cluster, lines = _cluster_size(card, batch_size, vocab_size), -(-vocab_size // (32 * GROUPS))
    shape = {"THREADS": THREADS, "CLUSTER": cluster, "LINES": lines, "ALIGNED": aligned}
    crowded = top_k and cluster > 1 and batch_size * cluster > 2 * card.multiprocessors
    defines = {"TOP_K": top_k, "TOP_P": top_p, "LISTED_TOKENS": LISTED_TOKENS, "CROWDED": crowded, **shape}
    return KERNEL.bind(batch_size * cluster, THREADS, shared_bytes=4 * LISTED_TOKENS * top_k, defines=defines)


def _cluster_size(card: Card, batch_size: int, vocab_size: int) -> int:
    """Many small blocks let other rows stream while one finishes."""
    if card.capability < (9, 0) or vocab_size <= 8192:
        return 1
    # 16 take most of a GPC, and not every GPC has room for them.
    return 16 if 32 * batch_size <= card.multiprocessors and card.capability == (9, 0) else 8
