"""Device memory that starts as zeros and outlives a call, so that no launch has to clear it first.

Each stream has its own, and so has each stream of each CUDA graph, since a graph can be replayed anywhere. It comes
from the driver: in a capture, torch would record the clearing, and hand the memory to other graphs of the same pool.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .driver import Capture, bind_context, call, capture_of, current_queue, handle_from

_RELAXED_CAPTURE, _NON_BLOCKING, _NO_DESTRUCTOR_SYNC, _MOVE = 2, 1, 1, 1

_buffers: dict[tuple[Any, ...], "Buffer"] = {}
_of_graphs: deque[tuple[tuple[Any, ...], ctypes.c_int64]] = deque()  # keys, each with a flag that its graph is gone
_lock = threading.Lock()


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

    def of_stream(self, beside: Tensor, count: int) -> Buffer | Tensor:
        """At least `count` elements on the device of `beside`, which is the current one, for the current stream."""
        if not beside.is_cuda:
            return beside.new_zeros(count, dtype=self._dtype)
        if _of_graphs:
            _free_those_of_dropped_graphs()
        device = beside.get_device()
        stream, context = current_queue(device)
        nbytes, capture = 1 << max(count * self._dtype.itemsize - 1, 4095).bit_length(), capture_of(stream)
        key = self, device, nbytes, stream, context, capture and capture.id
        if key not in _buffers:
            with _lock, _outside_capture():
                _buffers[key] = _buffers.get(key) or Buffer(beside.device, self._dtype, nbytes)
                if capture:
                    _of_graphs.append((key, _flag_for_the_end_of(capture)))
        return _buffers[key]


def _flag_for_the_end_of(capture: Capture) -> ctypes.c_int64:
    """The driver calls back once the graph, its instances and their launches are over, perhaps while Python exits.

    So the callback is C's `time`, which writes a non-zero number, into memory that Python does not own.
    """
    libc = ctypes.CDLL(None)
    libc.calloc.restype = ctypes.c_void_p
    flag = ctypes.c_int64.from_address(libc.calloc(1, 8))
    user_object = handle_from("cuUserObjectCreate", ctypes.byref(flag), libc.time, 1, _NO_DESTRUCTOR_SYNC)
    call("cuGraphRetainUserObject", capture.graph, user_object, 1, _MOVE)
    return flag


def _free_those_of_dropped_graphs() -> None:
    """Stops at the first graph that lives, and starts after it next time, so that many graphs cost a call nothing."""
    with _lock:
        while _of_graphs and _of_graphs[0][1].value:
            with _outside_capture():
                call("cuMemFree_v2", ctypes.c_void_p(_buffers.pop(_of_graphs.popleft()[0]).data_ptr()))
        _of_graphs.rotate(-1)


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
