"""Per-row top-k in one CUDA launch. kernel.cu explains the method."""

from functools import cache
from pathlib import Path

from torch import Tensor

from ..driver import Card, card_of
from ..launch import Kernel
from .arguments import check

THREADS = 512
FEWEST_COLUMNS = 8192  # that are worth a block
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "select_top_k",
    "float32* logits, int64 row_stride, int64 column_stride, int64 columns, int32* seq_lens, int64 next_n,"
    "int64 top_k, int32* indices",
)


def top_k_per_row_decode(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    check(logits, seq_lens, next_n, top_k)
    card = card_of("logits", logits.device)
    (rows, columns), (row_stride, column_stride) = logits.shape, logits.stride()
    indices = seq_lens.new_empty(rows, top_k)
    if indices.numel() == 0:
        return indices
    cluster = _cluster_size(card, rows, -(-columns // FEWEST_COLUMNS))
    capacity = 8192 if card.shared_bytes >= 104 << 10 else 6144  # candidates, of 8 bytes each
    aligned = column_stride == 1 and logits.data_ptr() % 16 == row_stride % 4 == columns % 4 == 0
    defines = {"THREADS": THREADS, "CLUSTER": cluster, "CAPACITY": capacity, "ALIGNED": aligned}
    arguments = logits, row_stride, column_stride, columns, seq_lens.contiguous(), next_n, top_k, indices
    KERNEL.launch(rows * cluster, THREADS, *arguments, shared_bytes=8 * capacity, defines=defines)
    return indices


@cache
def _cluster_size(card: Card, rows: int, useful: int) -> int:
    """As many blocks for a row as leaves each a multiprocessor of its own."""
    if card.capability < (9, 0):
        return 1
    # A cluster must lie within one GPC, so large ones leave some multiprocessors over.
    usable = {16: 0.5 if card.capability == (9, 0) else 0, 8: 0.85, 4: 0.9, 2: 1}
    fitting = (size for size, share in usable.items() if size * rows <= share * card.multiprocessors)
    return next((size for size in fitting if size < 2 * useful), 1)
