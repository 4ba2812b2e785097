"""The worker's part in a certified time: it captures one call, and writes down what that would launch."""

import ctypes
import hashlib
import mmap
import struct
import warnings
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from arena.kernels.runtime import driver, random_state
from arena.tensors.guard_zones import MARGIN
from arena.timing import graphs
from arena.timing.cubins import Cubins, variable_names, variable_of
from arena.timing.launch_list import MAX_BYTES, MAX_REGIONS, Copy, Launch, LaunchList, Output, Rows, Step, Uncapturable
from arena.timing.reachable import Block, Contents, Heap, bytes_at, merged

SYNCHRONISES = "it waits for the GPU in each call, as `.item()` does"
HELD_ADDRESSES = 32 << 40

Call = Callable[[], dict[str, Tensor]]


def keep_clear_of_timers() -> None:
    """Call it before CUDA starts. The driver then takes its addresses from below these, where a timer has nothing."""
    no_access, flags = 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    ctypes.CDLL(None).mmap(None, ctypes.c_size_t(HELD_ADDRESSES), no_access, flags, -1, ctypes.c_size_t(0))


def synchronises(call: Callable[[], object]) -> bool:
    """Makes one plain call. A capture that fails for this would cost the worker."""
    with warnings.catch_warnings(record=True, action="always") as warned:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any("called a synchronizing" in str(warning.message) for warning in warned)


class Series:
    """The launch lists that a timer will load one after the other."""

    def __init__(self, cubins: Cubins) -> None:
        self._cubins, self._contents = cubins, Contents()
        self._sent_cubins: set[str] = set()
        self._sent_variables: dict[tuple[str, str], bytes] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._graph: torch.cuda.CUDAGraph | None = None  # it keeps the pool alive

    def capture(self, call: Call, inputs: dict[str, Tensor]) -> LaunchList:
        seed = torch.cuda.initial_seed()
        outputs, probe = self._capture_graph(call)
        assert self._graph
        heap, described = Heap(self._pool), graphs.steps_of(self._graph.raw_cuda_graph(), but=probe)
        steps = [step for step, _ in described]
        cubins, variables = self._code([(s, module) for s, module in described if isinstance(s, Launch)], seed)
        given = [
            Block(tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()) for tensor in inputs.values()
        ]
        roots = {word for step in steps for word in _addresses_in(step)} | {out.data_ptr() for out in outputs.values()}
        roots |= {word for data in self._sent_variables.values() for word in _words(data)}
        reached = heap.reached_from(roots, given)
        random_words = [word.data_ptr() for word in (random_state.state_of(ctypes.c_void_p(probe)) or ())[2:]]
        regions, writes = (
            merged([*map(_with_margins, given), *heap.of_graph, *reached]),
            list(self._contents.writes(reached)),
        )
        nbytes = sum(map(len, cubins.values())) + sum(len(write.data) for write in writes)
        if len(regions) > MAX_REGIONS or nbytes > MAX_BYTES + sum(block.nbytes for block in given):
            raise Uncapturable(f"its code and state take {nbytes >> 20} MiB in {len(regions)} pieces, past the limit")
        return LaunchList(
            steps=steps,
            cubins=cubins,
            variables=variables,
            regions=regions,
            writes=writes,
            inputs={name: block.address or 1 for name, block in zip(inputs, given, strict=True)},
            outputs={name: Output(out.data_ptr() or 1, list(out.stride())) for name, out in outputs.items()},
            random_words=[word for word in random_words if any(b.address <= word < b.end for b in reached)],
        )

    def _capture_graph(self, call: Call) -> tuple[dict[str, Tensor], int]:
        """With a last node that is ours: a draw of torch's, whose arguments say where a replay finds its seed."""
        graph, stream = torch.cuda.CUDAGraph(keep_graph=True), _stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            graph.capture_begin(self._pool)
            outputs = call()
            torch.cuda.set_stream(stream)
            torch.empty(2, dtype=torch.int64, device="cuda").random_()
            capture = driver.capture_of(stream.cuda_stream)
            graph.capture_end()
        assert capture
        self._graph = graph
        return outputs, capture.last_nodes[0]

    def _code(
        self, launches: list[tuple[Launch, int]], seed: int
    ) -> tuple[dict[str, bytes], list[tuple[str, str, bytes]]]:
        """Completes each launch. Returns the cubins and the variables that the timer lacks."""
        cubins, modules, variables = {}, {}, []
        for launch, module in launches:
            cubin = self._cubins.of(module, launch.kernel)
            launch.cubin = f"m{module:x}_{_cubin_digest(cubin)}"  # each module has variables of its own
            modules[launch.cubin] = module, cubin
            # FlashInfer reads torch's seed on the host. A small one could not be told from any other number.
            launch.seeds_at = [8 * n for n, word in enumerate(_words(launch.parameters)) if word == seed > 1 << 40]
        for key, (module, cubin) in modules.items():
            if key not in self._sent_cubins:
                self._sent_cubins.add(key)
                cubins[key] = cubin
            for name in variable_names(cubin):
                data = bytes_at(*place).cpu().numpy().tobytes() if (place := variable_of(module, name)) else b""
                if data != self._sent_variables.get((key, name), b""):
                    self._sent_variables[key, name] = data
                    variables.append((key, name, data))
        return cubins, variables


@cache
def _stream() -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream()


@cache
def _cubin_digest(cubin: bytes) -> str:
    return hashlib.sha256(cubin).hexdigest()[:16]


def _with_margins(block: Block) -> Block:
    """A load that strays harmlessly into an input's guard zone must not fault in the timer."""
    return Block(block.address - MARGIN, block.nbytes + 2 * MARGIN) if block.nbytes > 8 else block


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"{len(data) // 8}Q", data)


def _addresses_in(step: Step) -> tuple[int, ...]:
    if isinstance(step, Launch):
        return _words(step.parameters)
    if isinstance(step, Copy):
        return step.target, step.source
    return (step.target,) if isinstance(step, Rows) else ()
