"""Launches the sampling kernel. kernel.cu explains the method."""

from functools import cache

import torch
from torch import Tensor

from . import nvrtc
from .arguments import per_row, random_state, rows

GROUPS = 1024


def sample(probs: Tensor, top_k: Tensor | None, top_p: Tensor | None) -> Tensor:
    probs = rows(probs)
    top_k, top_p = per_row("top_k", top_k, torch.int32, probs), per_row("top_p", top_p, torch.float32, probs)
    if not probs.is_cuda:
        raise ValueError(f"probs must be on a CUDA device, not {probs.device}")
    batch_size, vocab_size = probs.shape
    samples = torch.empty(batch_size, dtype=torch.int64, device=probs.device)
    if batch_size == 0:
        return samples
    cluster = _cluster_size(probs.device.index, batch_size, vocab_size <= 8192, top_p is not None)
    with torch.cuda.device_of(probs):
        nvrtc.launch(
            "sample",
            batch_size * cluster,
            *(probs, probs.stride(0), vocab_size, top_k, top_p, samples, *random_state(probs.device)),
            TOP_K=top_k is not None,
            TOP_P=top_p is not None,
            THREADS=512,
            CLUSTER=cluster,
            LINES=-(-vocab_size // (32 * GROUPS)),
            ALIGNED=probs.data_ptr() % 16 == probs.stride(0) % 4 == vocab_size % 4 == 0,
        )
    return samples


@cache
def _cluster_size(device: int, batch_size: int, short_rows: bool, by_mass: bool) -> int:
    card = torch.cuda.get_device_properties(device)
    if card.major < 9 or short_rows:
        return 1
    spare = card.multi_processor_count // batch_size
    if spare >= 32 and card.major == 9:  # 16 take most of a GPC, and not every GPC has room for them
        return 16
    # Top-p takes long to finish a row, and many small blocks let other rows stream meanwhile.
    return 2 if spare in (2, 3) and not by_mass else 8
