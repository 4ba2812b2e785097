"""The memory on a GPU that some addresses lead to, directly or through tables of pointers, and what it holds."""

import bisect
from collections.abc import Iterable, Iterator
from ctypes import byref, c_size_t, c_uint64
from typing import NamedTuple

import torch
from torch import Tensor

from arena.kernels.runtime import driver
from arena.timing.graphs import is_on_gpu
from arena.timing.launch_list import CHUNK_BYTES, Write

SEARCHED_BYTES = 256 << 20  # a larger block is taken to hold no pointers
MOST_POINTERS = 1 << 16  # that are followed from one block
NEAR = 1 << 42  # all of a process's memory on a GPU lies within this of any of it


class Block(NamedTuple):
    address: int
    nbytes: int

    @property
    def end(self) -> int:
        return self.address + self.nbytes


def bytes_at(address: int, nbytes: int) -> Tensor:
    device = torch.device("cuda", torch.cuda.current_device())
    storage = torch._C._construct_storage_from_data_pointer(address, device, nbytes)
    return torch.empty(0, dtype=torch.uint8, device=device).set_(storage)


class Heap:
    """The allocations of this moment. Those in a graph's pool have addresses, but no contents until it runs."""

    def __init__(self, pool: tuple[int, int]) -> None:
        segments = sorted(torch.cuda.memory_snapshot(), key=lambda segment: segment["address"])
        self._segments = [Block(segment["address"], segment["total_size"]) for segment in segments]
        own = [tuple(segment["segment_pool_id"]) == pool for segment in segments]
        self.of_graph = [segment for segment, is_own in zip(self._segments, own, strict=True) if is_own]
        blocks = [
            block for segment, is_own in zip(segments, own, strict=True) if not is_own for block in segment["blocks"]
        ]
        self._live = [Block(block["address"], block["size"]) for block in blocks if block["state"] != "inactive"]

    def reached_from(self, words: Iterable[int], inputs: list[Block]) -> list[Block]:
        """Without the blocks of the inputs, which the timer fills itself."""
        pending, seen = list(words), {self._block_at(block.address) for block in inputs} | {None}
        found, anchor = [], self._segments[0].address
        while pending:
            block = self._block_at(word) if abs((word := pending.pop()) - anchor) < NEAR else None
            if block and block not in seen:
                seen.add(block)
                found.append(block)
                if 8 <= block.nbytes <= SEARCHED_BYTES:
                    held = bytes_at(block.address, block.nbytes // 8 * 8).view(torch.int64)
                    pending += held[(held > anchor - NEAR) & (held < anchor + NEAR)].unique()[:MOST_POINTERS].tolist()
        return found

    def _block_at(self, address: int) -> Block | None:
        if _holder(self._segments, address):
            return _holder(self._live, address)
        start, nbytes = c_uint64(), c_size_t()
        if not is_on_gpu(address) or driver.libcuda().cuMemGetAddressRange_v2(
            byref(start), byref(nbytes), c_uint64(address)
        ):
            return None
        return Block(start.value, nbytes.value)


def _holder(blocks: list[Block], address: int) -> Block | None:
    number = bisect.bisect(blocks, address, key=lambda block: block.address) - 1
    return blocks[number] if number >= 0 and address < blocks[number].end else None


def merged(blocks: Iterable[Block]) -> list[tuple[int, int]]:
    found: list[Block] = []
    for block in sorted(block for block in blocks if block.nbytes):
        if found and block.address <= found[-1].end:
            found[-1] = Block(found[-1].address, max(block.end, found[-1].end) - found[-1].address)
        else:
            found.append(block)
    return list(found)


class Contents:
    """Remembers what the last list held, so that a further plan sends only what it has changed."""

    def __init__(self) -> None:
        self._sent: dict[Block, Tensor] = {}

    def writes(self, blocks: list[Block]) -> Iterator[Write]:
        before, self._sent = self._sent, {}
        for block in blocks:
            whole, size = bytes_at(*block), min(block.nbytes, CHUNK_BYTES)
            chunks = self._sent[block] = torch.cat([whole, whole.new_zeros(-block.nbytes % size)]).view(-1, size)
            changed = (chunks != before.pop(block)).any(1).tolist() if block in before else [True] * len(chunks)
            for number, has_data in enumerate(chunks.any(1).tolist()):
                part = whole[number * size : (number + 1) * size] if changed[number] else None
                if part is not None:
                    yield Write(part.data_ptr(), len(part), part.cpu().numpy().tobytes() if has_data else b"")
