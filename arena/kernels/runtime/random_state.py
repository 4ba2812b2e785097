"""Philox state from torch's generator, as its own operators take it: fresh for each call and for each replay.

A kernel takes a seed, an offset and two pointers. In a graph, the seed is behind the first, and the second adds to
the offset.
"""

import ctypes
import struct
import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .driver import call, capture_of

# Python can only read the generator's offset and then set it. So it jumps past whatever other threads draw in
# between, and never winds them back. An odd multiple of 4 goes through all offsets before it repeats one.
_JUMP, _OFFSETS = (1 << 26) + 4, 1 << 62
_lock = threading.Lock()


class Address(NamedTuple):
    value: int

    def data_ptr(self) -> int:
        return self.value


def random_state(device: int) -> tuple[int, int, Tensor | None, Tensor | None]:
    """In a capture this costs a launch: one of torch's, which draws the state."""
    if device < 0:
        return int(torch.randint(1 << 62, (), device="cpu")), 0, None, None
    if torch._C._cuda_getCurrentRawStream(device) and torch.cuda.is_current_stream_capturing():
        drawn = torch.empty(2, dtype=torch.int64, device=device).random_()
        return 0, 0, drawn[0], drawn[1]
    generator = torch.cuda.default_generators[device]
    with _lock:
        offset = generator.get_offset()
        generator.set_offset((offset + _JUMP) % _OFFSETS)
    return generator.initial_seed(), offset, None, None


def launch_with_random_state(launch: Any, device: int, *arguments: Any) -> None:
    """The state follows the arguments. In a capture, our kernel takes over the node of torch's, and its state."""
    state = random_state(device)
    if state[2] is not None and (capture := capture_of(torch._C._cuda_getCurrentRawStream(device))):
        node = ctypes.c_void_p(capture.last_nodes[0])
        if own_state := state_of(node):
            return launch(*arguments, *own_state, in_place_of=node)
    return launch(*arguments, *state)


def state_of(node: ctypes.c_void_p) -> tuple[int, int, Address, Address] | None:
    """torch's kernel takes its number of elements, and a PhiloxCudaState. None if those are not as we know them."""
    description = (ctypes.c_uint64 * 16)()  # CUDA_KERNEL_NODE_PARAMS
    call("cuGraphKernelNodeGetParams_v2", node, description)
    elements_at, state_at = (ctypes.c_uint64 * 2).from_address(description[5])
    if ctypes.c_int64.from_address(elements_at).value != 2:
        return None
    seed_at, offset_at, offset_in_graph, captured = struct.unpack("3QB", ctypes.string_at(state_at, 25))
    known = captured == 1 and offset_in_graph % 4 == 0 and offset_in_graph < 1 << 32
    return (0, offset_in_graph, Address(seed_at), Address(offset_at)) if known else None
