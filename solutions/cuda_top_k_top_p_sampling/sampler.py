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
    cluster = _cluster_size(probs.device.index, batch_size <= 4, vocab_size <= 8192)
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
def _cluster_size(device: int, few_rows: bool, short_rows: bool) -> int:
    """Eight suit large batches too: while one block finishes its row alone, the others' places stream the next."""
    major, _ = torch.cuda.get_device_capability(device)
    if major < 9 or short_rows:
        return 1
    # A cluster of 16 takes most of a GPC, and not every GPC has room for one.
    return 16 if few_rows and major == 9 else 8
