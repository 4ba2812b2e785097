"""What one call does on a GPU, as plain data. A worker writes it, so decoding checks every limit and reference."""

import bisect
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

MAX_STEPS = 4096
MAX_REGIONS = 1 << 14
MAX_BYTES = 2 << 30  # of cubins and of memory's contents, beyond the size of the inputs
CHUNK_BYTES = 1 << 20

Address = Annotated[int, Meta(gt=0, lt=1 << 49)]
Size = Annotated[int, Meta(ge=0, le=1 << 40)]
Word = Annotated[int, Meta(ge=0, lt=1 << 32)]
Setting = Annotated[int, Meta(ge=-1, lt=1 << 20)]
Index = Annotated[int, Meta(ge=0, lt=MAX_STEPS)]
Name = Annotated[str, Meta(max_length=1 << 14, pattern=r"^[\w$.]+\Z")]


class Step(Struct, kw_only=True, tag=True):
    """By itself, it only joins the steps before it."""

    after: Annotated[list[Index], Meta(max_length=MAX_STEPS)] = []  # earlier steps that it waits for


class Launch(Step):
    cubin: Name
    kernel: Name
    grid: tuple[Word, Word, Word]
    block: tuple[Word, Word, Word]
    shared_bytes: Setting
    parameters: Annotated[bytes, Meta(max_length=1 << 15)]
    cluster: tuple[Word, Word, Word] = (0, 0, 0)
    cluster_policy: Setting = 0
    carveout: Setting = -1
    cooperative: bool = False
    overlaps: Index | None = None  # the one of `after` that it may start before the end of
    seeds_at: Annotated[list[Word], Meta(max_length=64)] = []  # where its parameters hold torch's seed


class Rows(Step):
    target: Address
    width: Size  # in bytes
    height: Size
    pitch: Size

    def span(self, pitch: int) -> int:
        return max(self.height - 1, 0) * pitch + self.width


class Copy(Rows):
    source: Address
    source_pitch: Size


class Fill(Rows):
    value: Word
    value_bytes: Literal[1, 2, 4]


class Output(Struct, array_like=True):
    address: Address
    strides: Annotated[list[Size], Meta(max_length=64)]


class Write(Struct, array_like=True):
    address: Address
    nbytes: Size
    data: bytes  # none stands for zeros


class LaunchList(Struct, kw_only=True):
    """In a series of plans, each holds only the cubins and the contents that the one before it lacked."""

    steps: Annotated[list[Step | Launch | Copy | Fill], Meta(max_length=MAX_STEPS)]
    cubins: Annotated[dict[Name, bytes], Meta(max_length=MAX_STEPS)]
    variables: Annotated[list[tuple[Name, Name, bytes]], Meta(max_length=MAX_REGIONS)]  # a cubin's __device__ ones
    regions: Annotated[list[tuple[Address, Size]], Meta(max_length=MAX_REGIONS)]  # in order, and apart
    writes: Annotated[list[Write], Meta(max_length=1 << 18)]
    inputs: dict[Name, Address]  # of each one's storage
    outputs: dict[Name, Output]
    random_words: Annotated[list[Address], Meta(max_length=2)]  # torch's seed and offset

    def __post_init__(self) -> None:
        ends = [address + nbytes for address, nbytes in self.regions]
        if any(end > following for end, (following, _) in zip(ends, self.regions[1:], strict=False)):
            raise ValueError("its regions of memory overlap, or are out of order")
        for number, step in enumerate(self.steps):
            if any(earlier >= number for earlier in step.after):
                raise ValueError(f"step {number} waits for one that does not come before it")
            if isinstance(step, Launch) and any(place + 8 > len(step.parameters) for place in step.seeds_at):
                raise ValueError(f"step {number} has a seed outside its parameters")
        if any(len(write.data) not in (0, write.nbytes) for write in self.writes):
            raise ValueError("a write has the wrong length")
        for address, nbytes in self._accesses():
            self.require_inside(address, nbytes)

    def require_inside(self, address: int, nbytes: int) -> None:
        """Whatever the timer reads or writes on the list's word must be the list's own memory."""
        number = bisect.bisect(self.regions, address, key=lambda region: region[0]) - 1
        if nbytes and (number < 0 or address + nbytes > sum(self.regions[number])):
            raise ValueError(f"{nbytes} bytes at {address:#x} lie outside its memory")

    def _accesses(self) -> Iterator[tuple[int, int]]:
        yield from ((write.address, write.nbytes) for write in self.writes)
        yield from ((address, 8) for address in self.random_words)
        for step in self.steps:
            if isinstance(step, Rows):
                yield step.target, step.span(step.pitch)
            if isinstance(step, Copy):
                yield step.source, step.span(step.source_pitch)


class Uncapturable(Exception):
    """Says what keeps a call out of a launch list. That is no failure."""
