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
    """As many blocks for a row as leaves each a multiprocessor of its own."""
    card = torch.cuda.get_device_properties(device)
    # A cluster must lie within one GPC, so large ones leave some multiprocessors over.
    usable = {16: 0.5 if card.major == 9 else 0, 8: 0.85, 4: 0.9, 2: 1} if card.major >= 9 else {}
    fitting = (size for size, share in usable.items() if size * rows <= share * card.multi_processor_count)
    return next((size for size in fitting if size < 2 * useful), 1)
