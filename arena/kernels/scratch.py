"""Device memory that starts as zeros and outlives a call, so that no launch has to clear it first.

Each stream has its own, and so has each stream of each CUDA graph, since a graph can be replayed anywhere. It comes
from the driver: in a capture, torch would record the clearing, and hand the memory to other graphs of the same pool.
It is never freed: asking the driver to report the end of a graph would add 1.2 µs to each of its replays.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from .driver import bind_context, call, current_stream, handle_from

_RELAXED_CAPTURE, _NON_BLOCKING = 2, 1


class Buffer:
    """As much of a tensor as the launcher and Triton ask for."""

    def __init__(self, device: torch.device, dtype: torch.dtype, nbytes: int) -> None:
        self.device, self.dtype, self._index = device, dtype, device.index
        address = handle_from("cuMemAlloc_v2", ctypes.c_size_t(nbytes))
        stream = handle_from("cuStreamCreate", _NON_BLOCKING)
        call("cuMemsetD8Async", address, 0, ctypes.c_size_t(nbytes), stream)
        call("cuStreamSynchronize", stream)
        call("cuStreamDestroy_v2", stream)
        self._address = address.value or 0

    def data_ptr(self) -> int:
        return self._address

    def get_device(self) -> int:
        return self._index


class Scratch:
    """For one purpose. The launches that use it must leave it fit for the next."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._buffers: dict[tuple[int, int, int, int], Buffer] = {}

    def of_stream(self, beside: Tensor, count: int) -> Buffer | Tensor:
        """At least `count` elements on the device of `beside`, for work on the current stream."""
        if not beside.is_cuda:
            return beside.new_zeros(count, dtype=self._dtype)
        device = beside.get_device()
        stream = current_stream(device)
        nbytes = 1 << max(count * self._dtype.itemsize - 1, 4095).bit_length()
        key = device, nbytes, stream, capture_of(device, stream)
        if found := self._buffers.get(key):
            return found
        with torch.cuda.device(device), _outside_capture():
            return self._buffers.setdefault(key, Buffer(beside.device, self._dtype, nbytes))


def capture_of(device: int, stream: int) -> int:
    """The id of the capture that a device's current stream is in, or 0."""
    if not stream:  # the default stream cannot be captured
        return 0
    if device == torch._C._cuda_getDevice() and not torch.cuda.is_current_stream_capturing():  # torch answers sooner
        return 0
    status, capture = ctypes.c_int(), ctypes.c_uint64()
    answers = ctypes.byref(status), ctypes.byref(capture)
    call("cuStreamGetCaptureInfo_v2", ctypes.c_void_p(stream), *answers, None, None, None)
    return capture.value if status.value else 0


@contextmanager
def _outside_capture() -> Iterator[None]:
    """Lets this thread allocate and wait while a capture is under way."""
    bind_context()
    mode = ctypes.c_int(_RELAXED_CAPTURE)
    call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
