"""What the device needs to read a workload's bytes, or to do its flops, by the clock that times solutions."""

import logging
from collections.abc import Callable
from functools import cache, partial

import torch

from arena.protocol import Cost
from arena.tensors.defaults import torch_defaults
from arena.timing.clocks import EventClock, WallClock, instruments_of, typical_us

log = logging.getLogger("arena")

CALLS = 21
MEMORY_BOUND_FLOPS_A_BYTE = 10  # below this, arithmetic is no limit on any GPU
LARGEST_READ = 4 << 30  # more bytes take longer in proportion


def measure_us(cost: Cost, device: str) -> float:
    data = torch.ones(max(int(min(cost.bytes, LARGEST_READ)) // 4, 1), device=device)
    floor = _typical_time_us(data.sum if device == "cpu" else _reader(data), device)
    if device == "cpu":  # on a busy machine, threads that wait for each other are far slower than one
        with torch_defaults():
            floor = min(floor, _typical_time_us(data.sum, device))
    floor *= max(cost.bytes / LARGEST_READ, 1)
    if cost.flops > MEMORY_BOUND_FLOPS_A_BYTE * cost.bytes:
        return max(floor, cost.flops / _flops_a_microsecond(device, cost.dtype or torch.bfloat16))
    return floor


def _reader(data: torch.Tensor) -> Callable[[], object]:
    try:
        from arena.timing.read_kernel import reader  # Triton is slow to import, and a CPU run has no use for it

        (read := reader(data))()
    except Exception as error:  # a broken Triton must not keep other solutions from their verdicts
        log.warning("The floor is that of torch.sum, which is higher, since Triton does not work: %r", error)
        return data.sum
    return read


@cache
def _flops_a_microsecond(device: str, dtype: torch.dtype) -> float:
    """Of a large product, in the fastest format that holds the dtype. For float32 on a GPU that is TF32."""
    real = dtype.to_real() if dtype.is_complex else dtype
    size = 1024 if device == "cpu" else 8192
    left, right = torch.randn(2, size, size, device=device, generator=torch.Generator(device))
    capability = (0, 0) if device == "cpu" else torch.cuda.get_device_capability(device)
    product: Callable[..., object] = torch.mm
    if real.itemsize == 8:
        held = torch.float64
    elif real.itemsize == 4 or device == "cpu":
        held = torch.float32
    elif real.itemsize == 1 and capability >= (8, 9):  # there, int8 has the rate of float8
        held, one = torch.float8_e4m3fn, torch.ones((), device=device)
        product = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16, use_fast_accum=True)
    elif real.itemsize == 1 and not real.is_floating_point:
        held, product = torch.int8, torch._int_mm
    else:
        held = torch.bfloat16
    before, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "tf32"
    try:
        rate = 2 * size**3 / _typical_time_us(partial(product, left.to(held), right.to(held).T), device)
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
    return 2 * rate if real == torch.float4_e2m1fn_x2 and capability >= (10, 0) else rate


def _typical_time_us(work: Callable[[], object], device: str) -> float:
    work()
    gpu = instruments_of(device)
    return typical_us(EventClock(gpu, delay_us=500) if gpu else WallClock(None), work, CALLS)
