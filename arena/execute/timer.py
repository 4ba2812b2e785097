"""The timer: a process that replays a solution's launches and holds the clock, and never runs its host code."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from arena.execute.calls import Caller, made
from arena.execute.loading import import_file
from arena.execute.planning import Run
from arena.execute.resources import return_spare_memory
from arena.processes.messages import Called, Calls, Failed, Ready, Replays, Reply, Request, StartTimer, clip
from arena.tensors.arguments import Arguments
from arena.tensors.dtypes import holder
from arena.tensors.inputs import Inputs, InputSets
from arena.timing.clocks import instruments_of
from arena.timing.launch_list import LaunchList
from arena.timing.reachable import bytes_at
from arena.timing.replay import Replay


class Timer:
    def answer(self, request: Request) -> Reply:
        if isinstance(request, StartTimer):
            self.start, self.reference = request, import_file(request.problem.reference)
            torch.set_grad_enabled(False)
            gpu = instruments_of(request.device)
            return Ready(answer=gpu and gpu.witness_overhead_us)  # measured before any of the solution's code has run
        assert isinstance(request, Replays)
        called = self._replay(request)
        return_spare_memory()
        return called

    def _replay(self, request: Replays) -> Called:
        calls = request.calls
        sets = made(
            partial(InputSets, self.start.problem, self.reference, calls.workload, calls.seed, self.start.device)
        )
        with ExitStack() as undo:
            return _Replayer(sets, request.lists, Replay(list(request.lists.values()), undo)).perform(calls)

    def explain(self, error: BaseException) -> Failed:
        return Failed("error", "replay", clip(str(error).strip().partition("\n")[0] or repr(error)), {}, "")


class _Replayer(Caller):
    """`lists` has the one for the first call, and for each later call that has another plan."""

    in_timer = True

    def __init__(self, sets: InputSets, lists: dict[int, LaunchList], replay: Replay) -> None:
        self.lists, self.replay, self.outputs = lists, replay, list[Tensor]()
        first = lists[0]

        def storage_of(name: str, nbytes: int) -> torch.UntypedStorage:
            first.require_inside(first.inputs[name], nbytes)
            return bytes_at(first.inputs[name] if nbytes else 0, nbytes).untyped_storage()

        super().__init__(self._launch, sets, Arguments(sets, storage_of))

    def _launch(self, *inputs: object, **named: object) -> list[Tensor]:
        self.replay.launch()
        return self.outputs

    def _run_for(self, number: int, inputs: Inputs, request: Calls) -> Run:
        if launches := self.lists.get(number):
            self.replay.load(launches)
            self.outputs = [self._output(launches, name) for name in self.sets.returned]
        self.replay.reseed()
        return self._launch

    def _output(self, launches: LaunchList, name: str) -> Tensor:
        (dtype, shape), output = self.sets.outputs[name], launches.outputs[name]
        last = sum((size - 1) * stride for size, stride in zip(shape, output.strides, strict=True))
        nbytes = (last + 1) * dtype.itemsize if all(shape) else 0
        launches.require_inside(output.address, nbytes)
        if not nbytes:
            return torch.empty(shape, dtype=holder(dtype), device=self.sets.device).view(dtype)
        return bytes_at(output.address, nbytes).view(holder(dtype)).as_strided(shape, output.strides).view(dtype)
