"""Calls a solution on one workload, inside the worker, and collects what it returns."""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from arena.errors import Place, Verdict
from arena.execute.guards import Guard
from arena.execute.inputs import Inputs, InputSets, call, derive_seed, duplicate, fingerprint, layout, raw
from arena.execute.messages import Called, Calls
from arena.execute.timer import EventClock, GraphReplay, NoClock, WallClock, card


class Arguments:
    """The tensors that the solution sees. Each input set is copied into the same addresses."""

    def __init__(self, sets: InputSets) -> None:
        self.values = {name: duplicate(value) for name, value in sets.first.items()}
        self.memory = {name: raw(value) for name, value in self.values.items() if isinstance(value, Tensor)}
        self.layouts = {name: (layout(self.values[name]), self.values[name].data_ptr()) for name in self.memory}
        self.sources = dict(sets.first)
        self.inplace = sets.problem.inputs_with("inplace")

    def outdated(self, inputs: Inputs) -> list[str]:
        return [name for name in self.memory if inputs[name] is not self.sources[name] or name in self.inplace]

    def write(self, inputs: Inputs) -> None:
        for name in self.outdated(inputs):
            self.memory[name].copy_(raw(inputs[name]))
        self.values |= {name: value for name, value in inputs.items() if name not in self.memory}
        self.sources = inputs

    def verify(self, names: list[str]) -> None:
        for name in names:
            same_layout = (layout(self.values[name]), self.values[name].data_ptr()) == self.layouts[name]
            if not (same_layout and (name in self.inplace or torch.equal(self.memory[name], raw(self.sources[name])))):
                raise Verdict("violation", "changed-input", f"it changed its input {name}", {"input": name})


class Caller:
    def __init__(self, run: Callable[..., Any], sets: InputSets, guard: Guard) -> None:
        self.run, self.sets, self.guard = run, sets, guard
        self.card = card(str(sets.device))
        self.pool = {0: sets.first}
        self.arguments = Arguments(sets)
        self.input_addresses = {memory.data_ptr() for memory in self.arguments.memory.values()}
        torch.manual_seed(derive_seed(sets.seed, sets.workload.name, "solution"))  # forked workers start alike
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # earlier shapes would change later times

    def fill_pool(self, numbers: list[int]) -> None:
        self.pool = {number: self.pool.get(number) or self.sets.make(number) for number in sorted(set(numbers))}

    def perform(self, request: Calls) -> Called:
        clock: NoClock | EventClock | WallClock | GraphReplay = NoClock()
        if request.clock == "wall":
            clock = WallClock(self.card)
        elif self.card and request.clock != "none":
            clock = EventClock(self.card) if request.clock == "events" else GraphReplay(self.card)
        # Calls whose outputs are not wanted share the last slot, so that all are treated alike.
        slots = {number: slot for slot, number in enumerate(request.keep)}
        kept = {
            name: torch.empty((len(slots) + 1, *shape), dtype=dtype, device=self.sets.device)
            for name, (dtype, shape) in self.sets.outputs.items()
        }
        fingerprints = {number: fingerprint(inputs) for number, inputs in self.pool.items()}
        began = perf_counter()
        step: Inputs = {}
        for number, (chosen, seed) in enumerate(zip(request.sets, request.seeds, strict=True)):
            inputs = step or self._seeded(self.pool[chosen], seed)
            outputs = {name: stack[slots.get(number, -1)] for name, stack in kept.items()}
            self.arguments.verify(self.arguments.outdated(inputs))
            clock.measure(partial(self.arguments.write, inputs), self._call, partial(self._snapshot, outputs))
            if request.clock != "none":
                self.guard.check()
            if request.chained:
                step = inputs | self.sets.reference.advance(inputs, outputs)
        if self.card:
            torch.cuda.synchronize()
        seconds = perf_counter() - began
        self.guard.check()
        self.arguments.verify(list(self.arguments.memory))
        data = {name: stack[:-1].flatten().view(torch.uint8).cpu().numpy().tobytes() for name, stack in kept.items()}
        return Called(data, fingerprints, clock.times, seconds / len(request.sets), interpreted=False)

    def _seeded(self, inputs: Inputs, seed: int) -> Inputs:
        seeded = dict(inputs)
        for name in self.sets.problem.inputs_with("seed"):
            if isinstance(inputs[name], Tensor):
                seeded[name] = duplicate(inputs[name]).add_(seed)
            elif inputs[name] is not None:
                seeded[name] = seed
        return seeded

    def _call(self) -> tuple[Any, ...]:
        returned = call(self.sets.problem, self.run, self.arguments.values)
        # Unpacked while the clock runs, in case the container is lazy.
        return tuple(returned) if isinstance(returned, tuple | list) else (returned,)

    def _snapshot(self, outputs: dict[str, Tensor], returned: tuple[Any, ...]) -> None:
        if self.card:
            torch.cuda.set_stream(self.card.stream)
        names = self.sets.returned
        if names and len(returned) != len(names):
            reason = f"it returned {len(returned)} values, not {len(names)} ({', '.join(names)})"
            raise Verdict("incorrect", "wrong-count", reason)
        values = dict(zip(names, returned, strict=False))
        for name, value in values.items():
            _check_form(name, value, outputs[name])
        with torch.inference_mode():
            for name, output in outputs.items():
                output.copy_(values[name] if name in values else self.arguments.values[name])
            # The allocator will hand this memory out again, and it must hold no right answer then.
            for value in values.values():
                if value.untyped_storage().data_ptr() not in self.input_addresses:
                    Tensor.fill_(value, float("nan") if value.is_floating_point() else -99)


def _check_form(name: str, value: Any, wanted: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise Verdict("incorrect", "wrong-type", f"{name} is a {type(value).__name__}, not a tensor", {"output": name})
    if type(value) is not Tensor:
        reason = f"{name} is a {type(value).__name__}; a subclass of Tensor could put off its work"
        raise Verdict("violation", "tensor-subclass", reason, {"output": name})
    for quality in "layout", "shape", "dtype", "device":
        got, expected = getattr(value, quality), getattr(wanted, quality)
        if got != expected:
            got, expected = (str(list(x) if quality == "shape" else x) for x in (got, expected))
            place: Place = {"output": name, "got": got, "expected": expected}
            raise Verdict("incorrect", f"wrong-{quality}", f"{name} has {quality} {got}, not {expected}", place)
