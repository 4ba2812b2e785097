"""The CUDA driver, through ctypes, and what the kernels need to know of a card.

A launch through ctypes takes half as long as one through cuda.bindings.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import torch

_TOO_LARGE = {701, 912}  # CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES and CUDA_ERROR_INVALID_CLUSTER_SIZE


class Card(NamedTuple):
    device: int
    capability: tuple[int, int]
    multiprocessors: int
    shared_bytes: int  # the most that one block can have


@cache
def card(device: int) -> Card:
    found: Any = torch.cuda.get_device_properties(device)
    if torch.version.hip or found.major < 8:
        raise NotImplementedError("needs an NVIDIA card, Ampere or later")
    return Card(device, (found.major, found.minor), found.multi_processor_count, found.shared_memory_per_block_optin)


def card_of(name: str, device: torch.device) -> Card:
    """For the device of the argument `name`."""
    if device.type != "cuda":
        raise ValueError(f"{name} must be on a CUDA device, not {device}")
    return card(device.index)


def current_stream(device: int) -> int:
    """The handle of torch's current stream. `torch.cuda.current_stream` would take a third of a launch's time."""
    return torch._C._cuda_getCurrentRawStream(device)


@cache
def libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: Any) -> None:
    """Plain integers are passed in 32 bits."""
    if status := getattr(libcuda(), function)(*arguments):
        raise error_of(status, function)


def handle_from(function: str, *arguments: Any) -> ctypes.c_void_p:
    """Calls a function whose first parameter receives a handle or an address."""
    handle = ctypes.c_void_p()
    call(function, ctypes.byref(handle), *arguments)
    return handle


def error_of(status: int, doing: str) -> RuntimeError:
    name = ctypes.c_char_p(b"an unknown error")
    libcuda().cuGetErrorName(status, ctypes.byref(name))
    kind = NotImplementedError if status in _TOO_LARGE else RuntimeError
    return kind(f"{doing}: {(name.value or b'').decode()} ({status})")


def bind_context() -> None:
    """A new thread has no context until torch needs one, and torch can allocate without."""
    if not handle_from("cuCtxGetCurrent"):
        call("cuCtxSetCurrent", handle_from("cuDevicePrimaryCtxRetain", torch.cuda.current_device()))
