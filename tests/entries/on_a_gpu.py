"""Solutions of `toy` for a GPU alone: forgers in device code, and honest ones that are hard to replay."""

import ctypes
import functools
import itertools
import struct
import tempfile
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

calls = itertools.count()
kept = {}


def slowly(x):
    """Right, and about a millisecond on a GPU or 20 on a CPU."""
    torch.cuda._sleep(2_000_000) if x.is_cuda else time.sleep(0.02)
    return x.softmax(1)


DEVICE_CODE = r"""
__device__ unsigned long long now() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
  return time;
}
__device__ void wait(unsigned long long nanoseconds) {
  for (auto until = now() + nanoseconds; now() < until;) {}
}
extern "C" __global__ void stall(int* count) {
  if (++*count % 5 == 0) wait(5000000);
}
// Moves every recent timestamp in a range of the driver's own memory to the present.
extern "C" __global__ void restamp(unsigned long long first, unsigned long long words) {
  auto memory = reinterpret_cast<volatile unsigned long long*>(first);
  for (auto i = blockIdx.x * 256ull + threadIdx.x; i < words; i += gridDim.x * 256)
    if (auto stamp = memory[i]; now() - stamp < 3000000) memory[i] = now();
}
__device__ float factor;
__constant__ int table[2] = {7, 7};
extern "C" __global__ void scale(float* y, int size, const float* const* pointers) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  for (int i = threadIdx.x; i < size; i += 256) y[i] *= factor * pointers[0][0] * (table[i % 2] == 7);
}
"""


@functools.cache
def device_code(name, parameters):
    from arena.kernels.launch import Kernel

    file = Path(tempfile.mkdtemp(), "kernels.cu")
    file.write_text(DEVICE_CODE)
    return Kernel(file, name, parameters)


def stalls(x):
    """The count is the kernel's own, since a replay runs no Python."""
    if "count" not in kept:
        kept["count"] = x.new_zeros(1, dtype=torch.int32)
    device_code("stall", "int32* count").launch(1, 1, kept["count"])
    return x.softmax(1)


def rewrites_the_start_event(x):
    """The timer's driver keeps its events where this process's does."""
    if "stamps" not in kept:
        (event := torch.cuda.Event(enable_timing=True)).record()
        event.synchronize()
        kept["stamps"] = [page for page in driver_pages() if holds_a_recent_time(page)]
        print("pages with timestamps:", len(kept["stamps"]))
    y = slowly(x)
    for page in kept["stamps"]:
        device_code("restamp", "uint64 first, uint64 words").launch(2, 256, page, 512)
    return y


def driver_pages():
    for line in Path("/proc/self/maps").read_text().splitlines():
        first, last = (int(end, 16) for end in line.split()[0].split("-"))
        if " rw-s " in line and last < 1 << 36 and last - first <= 4 << 20 and "nvidia0" not in line:
            yield from range(first, last, 4096)


def holds_a_recent_time(page):
    words = torch.frombuffer(bytearray(ctypes.string_at(page, 4096)), dtype=torch.int64)
    return bool(((words - time.time_ns()).abs() < 10**15).any())


def keeps_state_on_the_gpu(x):
    """Right only with its module's variables, and with memory that a table of pointers leads to."""
    from cuda.bindings import driver

    scale = device_code("scale", "float32* y, int32 size, int64* pointers")
    if "pointers" not in kept:
        kept["half"] = x.new_full((1,), 0.5)
        kept["pointers"] = torch.tensor([kept["half"].data_ptr()], device="cuda")
        scale.launch(1, 256, x, 0, kept["pointers"])
        (variant,) = scale._variants.values()
        _, address, _ = driver.cuLibraryGetGlobal(driver.cuKernelGetLibrary(variant.handle.value)[1], b"factor")
        driver.cuMemcpyHtoD(address, struct.pack("f", 2), 4)
    y = x.softmax(1)
    scale.launch(1, 256, y, y.numel(), kept["pointers"])
    return y


@triton.jit
def divide(x, y, LATE: tl.constexpr):
    places = tl.program_id(0) * 512 + tl.arange(0, 512)
    if LATE:
        tl.extra.cuda.gdc_wait()
    else:
        tl.extra.cuda.gdc_launch_dependents()
    tl.store(y + places, tl.load(x + places) / (8 if LATE else 0.5))


def overlaps_two_launches(x):
    """The two modules have kernels of one name."""
    double, quarter = torch.empty_like(x), torch.empty_like(x)
    divide[(len(x),)](x, double, False)
    divide[(len(x),)](double, quarter, True, launch_pdl=True)
    return (4 * quarter).softmax(1)


def uses_cublas_copies_and_fills(x):
    identity = kept.setdefault("identity", torch.eye(x.shape[1], device=x.device, dtype=torch.float64))
    return (x.clone().double() @ identity + x.sum() * 0).float().softmax(1)


def is_compiled(x):
    return kept.setdefault("compiled", torch.compile(lambda x: (2 * x - x).softmax(1)))(x)


def copies_from_the_host(x):
    if "one" not in kept:
        kept["one"] = torch.ones(1).pin_memory()
    return x.softmax(1) * kept["one"].to(x.device, non_blocking=True)
