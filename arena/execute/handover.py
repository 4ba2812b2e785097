"""How a call's inputs and outputs pass between the judge and a worker while the judge holds the stopwatch.

The worker gets the file of inputs only as the stopwatch starts, and the file of outputs is sealed before it stops.
So no thread, child or signal can let a solution start sooner or finish later.
"""

import ctypes
import fcntl
import mmap
import os
from collections.abc import Iterable

import torch
from torch import Tensor

from arena.execute.planning import shown_inputs
from arena.tensors.dtypes import flat_bytes, holder
from arena.tensors.inputs import Inputs, InputSets, on_storage, raw

_MAP_FIXED = 0x10


class Layout:
    """Where each storage that a plan may not see lies in the first file, and each output in the second."""

    def __init__(self, sets: InputSets, plans: bool) -> None:
        ahead = shown_inputs(sets.problem) if plans else sets.problem.inputs_with("constant")
        self.owner_of = {name: owner for name, owner in sets.owners().items() if name not in ahead}
        storages = {owner: sets.first[owner].untyped_storage().nbytes() for owner in self.owner_of.values()}
        self.inputs, self.input_bytes = _places(storages)
        sizes = {name: dtype.itemsize * torch.Size(shape).numel() for name, (dtype, shape) in sets.outputs.items()}
        self.outputs, self.output_bytes = _places(sizes)


def _places(sizes: dict[str, int]) -> tuple[dict[str, slice], int]:
    places, end = {}, 0
    for name, size in sizes.items():
        places[name] = slice(end, end + size)
        end += size + -size % mmap.PAGESIZE
    return places, max(end, mmap.PAGESIZE)


def new_file(nbytes: int) -> int:
    """With its pages in place, so that no call pays for them."""
    file = os.memfd_create("kernel-arena", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
    os.ftruncate(file, nbytes)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
    mmap.mmap(file, nbytes, mmap.MAP_SHARED | mmap.MAP_POPULATE).close()
    return file


def write(file: int, tensors: Iterable[tuple[Tensor, slice]]) -> None:
    for tensor, place in tensors:
        data, done = flat_bytes(tensor), 0
        while done < len(data):
            done += os.pwrite(file, data[done:], place.start + done)


def write_inputs(file: int, layout: Layout, inputs: Inputs) -> None:
    write(file, ((raw(inputs[name]), place) for name, place in layout.inputs.items()))


def seal(file: int) -> bool:
    """False if another process could still write to it."""
    try:
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
    except OSError:
        return False
    return True


def read_outputs(file: int, layout: Layout, sets: InputSets) -> dict[str, Tensor]:
    whole = torch.frombuffer(mmap.mmap(file, layout.output_bytes, mmap.MAP_PRIVATE), dtype=torch.uint8)
    return {
        name: whole[layout.outputs[name]].view(holder(dtype)).view(shape)
        for name, (dtype, shape) in sets.outputs.items()
    }


class Window:
    """The worker's inputs, at addresses where each call's file appears."""

    def __init__(self, sets: InputSets, layout: Layout) -> None:
        self._memory, self._size = mmap.mmap(-1, layout.input_bytes), ctypes.c_size_t(layout.input_bytes)
        whole = torch.frombuffer(self._memory, dtype=torch.uint8).untyped_storage()
        self._address, self._mmap = ctypes.c_void_p(whole.data_ptr()), ctypes.CDLL(None).mmap
        storages = {name: whole[place] for name, place in layout.inputs.items()}
        self.values = {name: on_storage(sets.first[name], storages[owner]) for name, owner in layout.owner_of.items()}

    def show(self, file: int) -> None:
        self._map(file, mmap.MAP_SHARED | mmap.MAP_POPULATE)

    def clear(self) -> None:
        self._map(-1, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)

    def _map(self, file: int, flags: int) -> None:
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self._mmap(self._address, self._size, access, flags | _MAP_FIXED, file, ctypes.c_size_t(0))
