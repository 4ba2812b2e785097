"""Per-row top-k in one CUDA launch. kernel.cu explains the method."""

from functools import cache

import torch
from torch import Tensor

from . import nvrtc
from .arguments import prepare

THREADS = 512
CAPACITY = 8192  # candidates, of 8 bytes each
FEWEST_COLUMNS = 8192  # that are worth a block


def run(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    seq_lens, indices = prepare(logits, seq_lens, next_n, top_k)
    if not logits.is_cuda:
        raise ValueError(f"logits must be on a CUDA device, not {logits.device}")
    if indices.numel() == 0:
        return indices
    (rows, columns), (row_stride, column_stride) = logits.shape, logits.stride()
    cluster = _cluster_size(logits.device.index, rows, -(-columns // FEWEST_COLUMNS))
    with torch.cuda.device_of(logits):
        nvrtc.launch(
            "select_top_k",
            rows * cluster,
            *(logits, row_stride, column_stride, columns, seq_lens, next_n, top_k, indices),
            shared_bytes=8 * CAPACITY,
            THREADS=THREADS,
            CLUSTER=cluster,
            CAPACITY=CAPACITY,
            ALIGNED=column_stride == 1 and logits.data_ptr() % 16 == row_stride % 4 == columns % 4 == 0,
        )
    return indices


@cache
def _cluster_size(device: int, rows: int, useful: int) -> int:
    properties = torch.cuda.get_device_properties(device)
    spare = properties.multi_processor_count // rows if properties.major >= 9 else 1
    # A cluster of 16 takes most of a GPC, and not every GPC has room for one.
    most = 16 if spare >= 32 and properties.major == 9 else min(spare, 8)
    return next((size for size in (16, 8, 4, 2) if size <= most and size < 2 * useful), 1)
