"""Per-row top-k in one CUDA launch. kernel.cu explains the method."""

from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from ..driver import Card, card_of
from ..launch import Kernel, Launch
from .arguments import check

THREADS = 512
LOADS = 4  # of 16 bytes, for a thread in one round
ALONE_LOADS = 2  # up to so many, one block is done before a cluster would have exchanged its counts
CAPACITIES, CANDIDATE_BYTES = (2048, 6144, 8192, 16384), 8
STASH_BYTES = 16 * LOADS * THREADS + 16
STATIC_BYTES, STATIC_BYTES_IN_A_CLUSTER = 14 << 10, 48 << 10
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "select_top_k",
    "float32* logits, int64 row_stride, int64 column_stride, int64 columns, int32* seq_lens, int64 next_n,"
    "int64 top_k, int32* indices",
)


def top_k_per_row_decode(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    check(logits, seq_lens, next_n, top_k)
    (rows, columns), (row_stride, column_stride) = logits.shape, logits.stride()
    indices = seq_lens.new_empty(rows, top_k)
    if indices.numel() == 0:
        return indices
    aligned = column_stride == 1 and logits.data_ptr() % 16 == row_stride % 4 == columns % 4 == 0
    # Sampling errs most on long rows, and so needs most room there.
    launch = _plan(logits.device, rows, -(-columns // (4 * THREADS)), top_k > 3072 or columns > 1 << 18, aligned)
    launch(logits, row_stride, column_stride, columns, seq_lens.contiguous(), next_n, top_k, indices)
    return indices


@lru_cache(4096)
def _plan(device: torch.device, rows: int, loads: int, many_candidates: bool, aligned: bool) -> Launch:
    """`loads` is how many each thread of one block would need for a row."""
    card = card_of("logits", device)
    cluster = _cluster_size(card, rows, loads)
    threads, short = THREADS, loads <= LOADS * cluster
    if 2 * loads <= LOADS and rows > card.multiprocessors:  # smaller blocks spend less on their barriers
        threads, loads = THREADS // 2, 2 * loads
    room = card.shared_bytes - STASH_BYTES - (STATIC_BYTES if cluster == 1 else STATIC_BYTES_IN_A_CLUSTER)
    fitting = [size for size in CAPACITIES if CANDIDATE_BYTES * size <= room]
    capacity = fitting[-1] if many_candidates else fitting[:3][-1]
    defines = {"THREADS": threads, "CLUSTER": cluster, "CAPACITY": capacity, "ALIGNED": aligned, "SHORT": short}
    defines["LOADS"] = min(max(-(-loads // cluster), 1), LOADS)
    shared_bytes = 0 if short else CANDIDATE_BYTES * capacity + STASH_BYTES
    return KERNEL.bind(rows * cluster, threads, shared_bytes=shared_bytes, defines=defines)


def _cluster_size(card: Card, rows: int, loads: int) -> int:
    """As many blocks for a row as leaves each a multiprocessor of its own, and some work."""
    if card.capability < (9, 0) or loads <= ALONE_LOADS:
        return 1
    # A cluster must lie within one GPC, so large ones leave some multiprocessors over. Short rows can double up.
    usable = {8: 1 if loads <= 8 * LOADS else 0.85, 4: 0.9, 2: 1}
    if card.capability == (9, 0) and loads > 8 * LOADS:
        usable = {16: 0.5} | usable
    fitting = (size for size, share in usable.items() if size * rows <= share * card.multiprocessors)
    return next((size for size in fitting if size <= loads), 1)
