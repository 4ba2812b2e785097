"""Per-row top-k in one CUDA launch. kernel.cu explains the method."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import Tensor

from ..launch import Kernel
from ..runtime.driver import Gpu, gpu_of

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


def plan(call: Any) -> Callable[[Any], Tensor]:
    gpu = gpu_of("logits", call.logits)
    (rows, columns), (row_stride, column_stride) = call.logits.shape, call.logits.stride()
    aligned = column_stride == 1 and call.logits.data_ptr() % 16 == row_stride % 4 == columns % 4 == 0
    many_candidates = bool(call.top_k > 3072 or columns > 1 << 18)  # sampling errs most on long rows
    loads = -(-columns // (4 * THREADS))  # that each thread of one block would need for a row
    cluster = _cluster_size(gpu, rows, loads)
    threads, short = THREADS, loads <= LOADS * cluster
    if 2 * loads <= LOADS and rows > gpu.multiprocessors:  # smaller blocks spend less on their barriers
        threads, loads = THREADS // 2, 2 * loads
    room = gpu.shared_bytes - STASH_BYTES - (STATIC_BYTES if cluster == 1 else STATIC_BYTES_IN_A_CLUSTER)
    fitting = [size for size in CAPACITIES if CANDIDATE_BYTES * size <= room]
    capacity = fitting[-1] if many_candidates else fitting[:3][-1]
    defines = {"THREADS": threads, "CLUSTER": cluster, "CAPACITY": capacity, "ALIGNED": aligned, "SHORT": short}
    defines["LOADS"] = min(max(-(-loads // cluster), 1), LOADS)
    shared_bytes = 0 if short else CANDIDATE_BYTES * capacity + STASH_BYTES
    launch = KERNEL.unchecked(gpu, rows * cluster if call.top_k else 0, threads, shared_bytes, defines)

    def execute(call: Any) -> Tensor:
        lengths, indices = call.seq_lens.contiguous(), call.seq_lens.new_empty(rows, call.top_k)
        launch(call.logits, row_stride, column_stride, columns, lengths, call.next_n, call.top_k, indices)
        return indices

    return execute


def _cluster_size(gpu: Gpu, rows: int, loads: int) -> int:
    """As many blocks for a row as leaves each a multiprocessor of its own, and some work."""
    if loads <= ALONE_LOADS:
        return 1
    # A cluster must lie within one GPC, so large ones leave some multiprocessors over. Short rows can double up.
    usable = {8: 1 if loads <= 8 * LOADS else 0.85, 4: 0.9, 2: 1}
    if loads > 8 * LOADS:
        usable = {16: 0.5} | usable
    fitting = (size for size, share in usable.items() if size * rows <= share * gpu.multiprocessors)
    return next((size for size in fitting if size <= min(loads, gpu.largest_cluster)), 1)
