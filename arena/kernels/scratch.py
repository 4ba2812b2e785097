"""Device memory that starts as zeros and outlives a call, so that no launch has to clear it first.

Each stream has its own, and so has each stream of each CUDA graph, since a graph can be replayed anywhere. It comes
from the driver: in a capture, torch would record the clearing, and hand the memory to other graphs of the same pool.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from .driver import bind_context, call, current_stream, handle_from

_RELAXED_CAPTURE, _NON_BLOCKING, _NO_DESTRUCTOR_SYNC, _MOVE_REFERENCE = 2, 1, 1, 1
_libc = ctypes.CDLL(None)


class Buffer:
    """As much of a tensor as the launcher and Triton ask for."""

    is_cuda = True

    def __init__(self, device: torch.device, dtype: torch.dtype, nbytes: int) -> None:
        self.device, self.dtype, self.nbytes = device, dtype, nbytes
        self._address = handle_from("cuMemAlloc_v2", ctypes.c_size_t(nbytes))
        # Posted by a thread of the driver, which must not wait for Python's lock.
        self._graph_gone = (ctypes.c_uint64 * 4)()
        _libc.sem_init(self._graph_gone, 0, 0)

    def data_ptr(self) -> int:
        return self._address.value or 0

    def get_device(self) -> int:
        return self.device.index

    def clear(self) -> None:
        stream = handle_from("cuStreamCreate", _NON_BLOCKING)
        call("cuMemsetD8Async", self._address, 0, ctypes.c_size_t(self.nbytes), stream)
        call("cuStreamSynchronize", stream)
        call("cuStreamDestroy_v2", stream)

    def lend_to(self, graph: ctypes.c_void_p) -> None:
        loan = handle_from("cuUserObjectCreate", self._graph_gone, _libc.sem_post, 1, _NO_DESTRUCTOR_SYNC)
        call("cuGraphRetainUserObject", graph, loan, 1, _MOVE_REFERENCE)

    def take_back(self) -> bool:
        return _libc.sem_trywait(self._graph_gone) == 0


class Scratch:
    """For one purpose. The launches that use it must leave it fit for the next."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype, self._lock = dtype, threading.Lock()
        self._buffers: dict[tuple[int, int, int, int], Buffer] = {}

    def of_stream(self, device: torch.device, count: int) -> Buffer | Tensor:
        """At least `count` elements, for work on the current stream."""
        if device.type != "cuda":
            return torch.zeros(count, dtype=self._dtype, device=device)
        stream = current_stream(device.index)
        capture, graph = capture_of(stream)
        nbytes = 1 << max(count * self._dtype.itemsize - 1, 4095).bit_length()
        key = device.index, nbytes, stream, capture
        if key not in self._buffers:
            with self._lock, torch.cuda.device(device), _outside_capture():
                buffer = self._from_ended_graph(key[:2]) or Buffer(device, self._dtype, nbytes)
                buffer.clear()
                if graph:
                    buffer.lend_to(graph)
                self._buffers.setdefault(key, buffer)
        return self._buffers[key]

    def _from_ended_graph(self, device_and_size: tuple[int, int]) -> Buffer | None:
        ended = (key for key, buffer in self._buffers.items() if key[:2] == device_and_size and buffer.take_back())
        return self._buffers.pop(key) if (key := next(ended, None)) else None


def capture_of(stream: int) -> tuple[int, ctypes.c_void_p | None]:
    """The id and the graph of the capture that a stream is in, or 0 and None."""
    if not stream:  # the default stream cannot be captured
        return 0, None
    status, capture, graph = ctypes.c_int(), ctypes.c_uint64(), ctypes.c_void_p()
    answers = ctypes.byref(status), ctypes.byref(capture), ctypes.byref(graph)
    call("cuStreamGetCaptureInfo_v2", ctypes.c_void_p(stream), *answers, None, None)
    return (capture.value, graph) if status.value else (0, None)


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
