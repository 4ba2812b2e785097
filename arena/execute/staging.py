"""The worker's part in a timed call: it learns what a plan may know, and captures the call or awaits its start."""

import os
import socket
from functools import cache, partial

import torch
from torch import Tensor

from arena.execute import handover
from arena.execute.calls import Caller, made
from arena.execute.planning import Planner
from arena.processes.messages import Capture, Stage
from arena.tensors.inputs import Inputs, duplicate, raw, seeded
from arena.timing import capture
from arena.timing.cubins import Cubins
from arena.timing.launch_list import LaunchList, Uncapturable


class Staging:
    """For one workload."""

    def __init__(self, caller: Caller, cubins: Cubins | None) -> None:
        self._caller, self._cubins, self._sets = caller, cubins, caller.sets
        self._layout = cache(partial(handover.Layout, caller.sets, isinstance(caller.run, Planner)))
        self._window = cache(lambda: handover.Window(caller.sets, self._layout()))

    def capture(self, request: Capture) -> LaunchList:
        caller, arguments = self._caller, self._caller.arguments
        assert self._cubins
        if request.is_first:
            self._series = capture.Series(self._cubins)
            arguments.write(seeded(self._sets.problem, self._sets.first, 0, on_device=True))
            run = caller.planned(self._sets.first)
            caller.call(run)  # it may compile, or wait once, for a seed that lives on the device
            if capture.synchronises(partial(caller.call, run)):
                raise Uncapturable(capture.SYNCHRONISES)
        run = caller.planned(self._with(request.known))
        tensors = {name: value for name, value in arguments.values.items() if isinstance(value, Tensor)}
        return self._series.capture(lambda: caller.named(caller.call(run)), tensors)

    def stage(self, request: Stage) -> None:
        """A GPU's inputs cannot be handed over in a moment, so there the worker makes them ahead."""
        caller = self._caller
        if request.input_set is None:
            self._run, self._values = caller.planned(self._with(request.known)), caller.arguments.values
            self._values = self._values | self._window().values
            return
        inputs = seeded(self._sets.problem, made(partial(self._sets.make, request.input_set)), request.call_seed)
        self._run, self._values = caller.planned(inputs), caller.arguments.values
        caller.arguments.write(inputs)
        assert caller.gpu
        caller.gpu.flush_l2()
        caller.synchronise()

    def run_when_released(self, channel: socket.socket) -> None:
        """One byte tells the judge to stop its watch, whatever has happened."""
        caller, layout, values = self._caller, self._layout(), self._values
        seeds = [name for name in self._sets.problem.inputs_with("seed") if isinstance(values[name], int)]
        seed, (outputs_file, *inputs_file), _, _ = socket.recv_fds(channel, 8, 2)
        try:
            if inputs_file:
                self._window().show(*inputs_file)
                values |= dict.fromkeys(seeds, int.from_bytes(seed))
            outputs = values | caller.named(caller.call(self._run, values))
            placed = [(outputs[name], place) for name, place in layout.outputs.items()]
            caller.synchronise()
            handover.write(outputs_file, [] if caller.gpu else placed)
        finally:
            channel.sendall(b"!")
        if caller.gpu:
            handover.write(outputs_file, placed)
        else:
            self._window().clear()
        for file in outputs_file, *inputs_file:
            os.close(file)

    def _with(self, known: dict[str, bytes]) -> Inputs:
        found = {name: duplicate(self._sets.first[name]) for name in known}
        for name, data in known.items():
            if data:
                raw(found[name]).view(torch.uint8).copy_(torch.frombuffer(bytearray(data), dtype=torch.uint8))
        return found
