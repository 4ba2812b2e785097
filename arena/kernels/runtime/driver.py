"""The project's one binding to libcuda. A launch through ctypes takes half as long as one through cuda.bindings."""

import ctypes
import struct
from ctypes import byref, c_void_p
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch

TYPES = {torch.float32: 1, torch.bfloat16: 2, torch.float16: 3}  # as in numeric.cuh

_TOO_LARGE = {701, 912}  # CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES and CUDA_ERROR_INVALID_CLUSTER_SIZE
_MULTIPROCESSORS = 1  # a type of CUdevResource


class Gpu(NamedTuple):
    """As much of a device as a stream may use."""

    device: int
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int  # the most that one block can have
    largest_cluster: int


class Capture(NamedTuple):
    id: int
    graph: c_void_p
    last_nodes: list[int]


def current_gpu(device: int) -> Gpu | None:
    """None unless it is NVIDIA's, and Ampere or later."""
    return None if torch.version.hip else _gpu_at(device, *current_queue(device))


def gpu_of(name: str, tensor: torch.Tensor) -> Gpu:
    if not tensor.is_cuda:
        raise ValueError(f"{name} must be on a CUDA device, not {tensor.device}")
    if gpu := current_gpu(tensor.get_device()):
        return gpu
    raise NotImplementedError("needs an NVIDIA GPU, Ampere or later")


@lru_cache(1024)
def _gpu_at(device: int, stream: int, context: int) -> Gpu | None:
    found: Any = torch.cuda.get_device_properties(device)
    multiprocessors, green = found.multi_processor_count, c_void_p()
    # Clusters of 16 take most of a GPC. Only a whole Hopper is sure to have one that large.
    largest_cluster = 1 if found.major < 9 else 16 if found.major == 9 and multiprocessors > 100 else 8
    bind_context()
    if hasattr(libcuda(), "cuStreamGetGreenCtx"):
        libcuda().cuStreamGetGreenCtx(c_void_p(stream), byref(green))
    if green:
        resource = ctypes.create_string_buffer(1024)
        call("cuGreenCtxGetDevResource", green, resource, _MULTIPROCESSORS)
        multiprocessors, _, scheduled_together = struct.unpack_from("3I", resource, 96)
        largest_cluster = min(largest_cluster, 8, scheduled_together or 1)
    gpu = Gpu(device, (found.major, found.minor), multiprocessors, found.shared_memory_per_block_optin, largest_cluster)
    return gpu if found.major >= 8 else None


def current_queue(device: int) -> tuple[int, int]:
    """The current stream, and for the default stream the current context: each green context has its own."""
    stream = torch._C._cuda_getCurrentRawStream(device)
    return stream, 0 if stream else bind_context()


def capture_of(stream: int) -> Capture | None:
    """For the current stream. The default one cannot be captured, and for the others torch answers soonest."""
    if not stream or not torch.cuda.is_current_stream_capturing():
        return None
    number, graph, nodes, count = ctypes.c_uint64(), c_void_p(), ctypes.POINTER(c_void_p)(), ctypes.c_size_t()
    call("cuStreamGetCaptureInfo_v2", c_void_p(stream), *map(byref, (ctypes.c_int(), number, graph, nodes, count)))
    return Capture(number.value, graph, [nodes[i] for i in range(count.value)])


@cache
def libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    """Plain integers are passed in 32 bits."""
    if status := getattr(libcuda(), function)(*arguments):
        raise error_of(status, function)


def handle_from(function: str, *arguments: Any) -> c_void_p:
    """Calls a function whose first parameter receives a handle or an address."""
    handle = c_void_p()
    call(function, byref(handle), *arguments)
    return handle


def error_of(status: int, doing: str) -> RuntimeError:
    name = ctypes.c_char_p(b"an unknown error")
    libcuda().cuGetErrorName(status, byref(name))
    kind = NotImplementedError if status in _TOO_LARGE else RuntimeError
    return kind(f"{doing}: {(name.value or b'').decode()} ({status})")


def bind_context() -> int:
    """Returns this thread's context. A new thread has none until torch needs one, and torch can allocate without."""
    context = c_void_p()
    libcuda().cuCtxGetCurrent(byref(context))
    if not context:
        context = handle_from("cuDevicePrimaryCtxRetain", torch.cuda.current_device())
        call("cuCtxSetCurrent", context)
    return context.value or 0
