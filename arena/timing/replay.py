"""Carries out launch lists in the timer: their memory at the addresses that it had, their code, and their launches."""

import ctypes
import secrets
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from ctypes import c_size_t, c_uint64, c_void_p
from functools import partial
from itertools import groupby

import torch

from arena.kernels.runtime import driver
from arena.timing.cubins import variable_of
from arena.timing.graphs import parameter_places
from arena.timing.launch_list import Copy, Fill, Launch, LaunchList, Step
from arena.timing.reachable import bytes_at

GRANULE = 32 << 20
SPAN = 1 << 30  # the driver grants the address that is asked for only to a large reservation
MOST_STREAMS = 8

_COOPERATIVE, _CLUSTER, _CLUSTER_POLICY, _MAY_OVERLAP = 2, 4, 5, 6  # attributes of a launch
_MOST_SHARED_BYTES, _CARVEOUT, _ALLOW_LARGE_CLUSTERS = 8, 9, 14  # attributes of a function
_PINNED, _ON_DEVICE, _READ_AND_WRITE, _DEVICE_MEMORY = 1, 1, 3, 2

Action = Callable[[], object]


class Replay:
    """For one series of lists. `undo` gives back all that it takes."""

    def __init__(self, series: Sequence[LaunchList], undo: ExitStack) -> None:
        self._undo = undo
        self._modules: dict[str, c_void_p] = {}
        self._streams = [torch.cuda.current_stream()]
        self._actions: list[Action] = []
        self._seeds: list[c_uint64] = []
        self._random_words: list[torch.Tensor] = []
        _map({region for launches in series for region in launches.regions}, undo)

    def load(self, launches: LaunchList) -> None:
        torch.cuda.synchronize()
        for key, cubin in launches.cubins.items():
            self._modules[key] = driver.handle_from("cuModuleLoadData", cubin)
            self._undo.callback(driver.libcuda().cuModuleUnload, self._modules[key])
        for key, name, data in launches.variables:
            if (place := variable_of(self._modules[key].value or 0, name)) and place[1] == len(data):
                driver.call("cuMemcpyHtoD_v2", c_uint64(place[0]), data, c_size_t(len(data)))
        for write in launches.writes:
            function = "cuMemcpyHtoD_v2" if write.data else "cuMemsetD8_v2"
            driver.call(function, c_uint64(write.address), write.data or 0, c_size_t(write.nbytes))
        self._random_words = [bytes_at(address, 8).view(torch.int64) for address in launches.random_words]
        self._seeds.clear()
        self._actions = self._scheduled(launches.steps)

    def reseed(self) -> None:
        for word in self._random_words:
            word.fill_(secrets.randbits(60) * 4)  # an offset is a multiple of 4
        seed = secrets.randbits(63) if self._seeds else 0
        for place in self._seeds:
            place.value = seed

    def launch(self) -> None:
        for action in self._actions:
            action()

    def _scheduled(self, steps: Sequence[Step]) -> list[Action]:
        """A step follows one that it waits for on that one's stream, if it can. All streams end in the first."""
        actions: list[list[Action]] = [[]]  # what comes before any step, and then each step's own
        events: dict[int, torch.cuda.Event] = {}
        tails, lanes = [-1], {-1: 0}  # the last step on each stream, and each step's stream

        def wait(lane: int, earlier: int) -> Action:
            if earlier not in events:
                events[earlier] = torch.cuda.Event()
                actions[earlier + 1].append(partial(events[earlier].record, self._streams[lanes[earlier]]))
            return partial(self._streams[lane].wait_event, events[earlier])

        for number, step in enumerate(steps):
            after, overlaps = step.after or [-1], step.overlaps if isinstance(step, Launch) else None
            lane = next((tails.index(earlier) for earlier in (overlaps, *after) if earlier in tails), None)
            if lane is None:
                lane = len(tails) % MOST_STREAMS
                tails += [-1] * (lane > 0)
                self._streams += [torch.cuda.Stream() for _ in range(len(tails) - len(self._streams))]
            actions.append([wait(lane, earlier) for earlier in after if lanes[earlier] != lane])
            actions[-1] += self._issue(step, c_void_p(self._streams[lane].cuda_stream), overlaps == tails[lane])
            tails[lane], lanes[number] = number, lane
        joins = [wait(0, tail) for tail in tails[1:]]
        return [action for own in actions for action in own] + joins

    def _issue(self, step: Step, stream: c_void_p, may_overlap: bool) -> list[Action]:
        if isinstance(step, Launch):
            return [self._launcher(step, stream, may_overlap)]
        if isinstance(step, Fill):
            bits, count = 8 * step.value_bytes, c_size_t(step.width // step.value_bytes)
            target, value = c_uint64(step.target), ctypes.c_uint(step.value)
            if step.height == 1:
                return [partial(driver.call, f"cuMemsetD{bits}Async", target, value, count, stream)]
            rows = c_size_t(step.pitch), value, count, c_size_t(step.height)
            return [partial(driver.call, f"cuMemsetD2D{bits}Async", target, *rows, stream)]
        if isinstance(step, Copy) and step.height == 1:
            ends = c_uint64(step.target), c_uint64(step.source)
            return [partial(driver.call, "cuMemcpyDtoDAsync_v2", *ends, c_size_t(step.width), stream)]
        if isinstance(step, Copy):
            both = _DEVICE_MEMORY, step.source, step.source_pitch, _DEVICE_MEMORY, step.target, step.pitch
            described = struct.pack("=" + "16xQ8xQ8xQ" * 2 + "2Q", *both, step.width, step.height)  # CUDA_MEMCPY2D
            return [partial(driver.call, "cuMemcpy2DAsync_v2", described, stream)]
        return []

    def _launcher(self, step: Launch, stream: c_void_p, may_overlap: bool) -> Action:
        function = driver.handle_from("cuModuleGetFunction", self._modules[step.cubin], step.kernel.encode())
        driver.libcuda().cuFuncGetAttribute(ctypes.byref(allowed := ctypes.c_int()), _MOST_SHARED_BYTES, function)
        settings = {_MOST_SHARED_BYTES: max(step.shared_bytes, allowed.value), _CARVEOUT: step.carveout}
        for attribute, value in (settings | {_ALLOW_LARGE_CLUSTERS: 1}).items():
            driver.libcuda().cuFuncSetAttribute(function, attribute, value)  # one that matters fails the launch

        wanted = {_COOPERATIVE: [step.cooperative], _CLUSTER: step.cluster, _MAY_OVERLAP: [may_overlap]}
        wanted[_CLUSTER_POLICY] = [step.cluster_policy * bool(step.cluster[0])]
        chosen = [struct.pack(f"q{len(v)}I", kind, *v).ljust(72, b"\0") for kind, v in wanted.items() if v[0] > 0]
        attributes = ctypes.create_string_buffer(b"".join(chosen))
        shape = *step.grid, *step.block, step.shared_bytes
        config = struct.pack("7I2QI4x", *shape, stream.value or 0, ctypes.addressof(attributes), len(chosen))

        places = parameter_places(function)
        values = ctypes.create_string_buffer(step.parameters, max([len(step.parameters), *map(sum, places)]) + 1)
        addresses = (c_void_p * len(places))(*(ctypes.addressof(values) + offset for offset, _ in places))
        self._seeds += [c_uint64.from_buffer(values, place) for place in step.seeds_at]

        def launch(kept: object = (attributes, values)) -> None:
            driver.call("cuLaunchKernelEx", config, function, addresses, None)

        return launch


def _map(regions: Iterable[tuple[int, int]], undo: ExitStack) -> None:
    """With the same addresses, pointers stay right wherever they are kept: in parameters, tensor maps or tables."""
    ranges = {(address // GRANULE, (address + nbytes - 1) // GRANULE + 1) for address, nbytes in regions if nbytes}
    free, total = torch.cuda.mem_get_info()
    too_large = any((end - first) * GRANULE > total for first, end in ranges)
    granules = [] if too_large else sorted({number for first, end in ranges for number in range(first, end)})
    if too_large or len(granules) * GRANULE > free:
        raise MemoryError("its memory does not fit on the GPU a second time")
    spans = sorted({number * GRANULE // SPAN for number in granules})
    for _, neighbours in groupby(enumerate(spans), lambda pair: pair[1] - pair[0]):
        run = [span for _, span in neighbours]
        wanted, nbytes = run[0] * SPAN, c_size_t(len(run) * SPAN)
        granted = driver.handle_from("cuMemAddressReserve", nbytes, c_size_t(0), c_uint64(wanted), c_uint64(0))
        undo.callback(driver.libcuda().cuMemAddressFree, granted, nbytes)
        if granted.value != wanted:
            raise MemoryError(f"the timer cannot have the addresses from {wanted:#x}")
    device, size = torch.cuda.current_device(), c_size_t(GRANULE)
    for address in (c_uint64(number * GRANULE) for number in granules):
        memory = driver.handle_from(
            "cuMemCreate", size, struct.pack("4i16x", _PINNED, 0, _ON_DEVICE, device), c_uint64(0)
        )
        undo.callback(driver.libcuda().cuMemRelease, memory)
        driver.call("cuMemMap", address, size, c_size_t(0), memory, c_uint64(0))
        undo.callback(driver.libcuda().cuMemUnmap, address, size)
        driver.call(
            "cuMemSetAccess", address, size, struct.pack("3i", _ON_DEVICE, device, _READ_AND_WRITE), c_size_t(1)
        )
    undo.callback(driver.libcuda().cuCtxSynchronize)
