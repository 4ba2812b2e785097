"""The kernel that sets the floor: it reads a buffer once."""

from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor

BLOCK = 4096


@triton.jit(do_not_specialize=["vectors"])
def _read(data: tl.tensor, sums: tl.tensor, vectors: tl.int64, BLOCK: tl.constexpr) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(data + offsets, mask=offsets < vectors * 4, other=0.0)))


def reader(data: Tensor) -> Callable[[], object]:
    sums = data.new_empty(triton.cdiv(len(data), BLOCK))
    # Counting in 16-byte vectors keeps the loads that wide, whatever the size.
    return lambda: _read[(len(sums),)](data, sums, len(data) // 4, BLOCK, num_warps=8)
