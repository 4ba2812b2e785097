"""Puts a rival's output in the contract's form, at less cost than a torch operation."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_wait

BLOCK = 256


@triton.jit(do_not_specialize=["size"])
def _convert(
    source: tl.tensor, target: tl.tensor, size: tl.int64, SCALE: tl.constexpr, BLOCK: tl.constexpr, EARLY: tl.constexpr
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if EARLY:
        gdc_wait()
    tl.store(target + offsets, tl.load(source + offsets, mask=offsets < size) * SCALE, mask=offsets < size)


def converted(source: Tensor, dtype: torch.dtype, scale: float = 1) -> Tensor:
    """Of a tensor without gaps. From Hopper on, its launch overlaps the end of the kernel that writes `source`."""
    if source.dtype == dtype and scale == 1:
        return source
    target, size, early = torch.empty_like(source, dtype=dtype), source.numel(), _launches_early(source.device)
    _convert[(triton.cdiv(size, BLOCK),)](source, target, size, scale, BLOCK, early, launch_pdl=early)
    return target


@cache
def _launches_early(device: torch.device) -> bool:
    return torch.cuda.get_device_capability(device) >= (9, 0)
