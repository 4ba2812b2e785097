"""Calls a solution on one workload, inside the worker, and collects what it returns."""

import sys
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from arena.errors import Fault, Place
from arena.execute.guards import Guard
from arena.execute.inputs import (
    Inputs,
    InputSets,
    call,
    derive_seed,
    duplicate,
    fingerprint,
    is_out_of_memory,
    layout,
    raw,
    seeded,
)
from arena.execute.messages import Called, Calls, Times
from arena.execute.planning import Planner, Run
from arena.execute.timer import EventClock, GraphReplay, NoClock, WallClock, card

HELD_CALLS, HELD_BYTES = 64, 64 << 20  # of earlier outputs, which a later call must leave alone


class Arguments:
    """The tensors that the solution sees. Each input set is copied into the same addresses."""

    def __init__(self, sets: InputSets) -> None:
        self.inplace = sets.problem.inputs_with("inplace")
        self.values: Inputs = {}
        for name, value in sets.first.items():
            parts = (other for other in self.values if _are_parts_of_one(value, sets.first[other]))
            sibling = next((self.values[other] for other in parts if not {name, other} & set(self.inplace)), None)
            self.values[name] = duplicate(value, sibling)
        self.memory = {name: raw(value) for name, value in self.values.items() if isinstance(value, Tensor)}
        self.layouts = {name: (layout(self.values[name]), self.values[name].data_ptr()) for name in self.memory}
        self.sources = dict(sets.first)

    def outdated(self, inputs: Inputs) -> list[str]:
        return [name for name in inputs if inputs[name] is not self.sources[name] or name in self.inplace]

    def write(self, inputs: Inputs) -> None:
        for name in self.outdated(inputs):
            if name in self.memory:
                self.memory[name].copy_(raw(inputs[name]))
            elif isinstance(self.values[name], Tensor) and isinstance(inputs[name], Tensor):  # a graph's seed
                self.values[name].copy_(inputs[name])
            else:
                self.values[name] = inputs[name]
        self.sources |= inputs

    def verify(self, names: Iterable[str]) -> None:
        for name in self.memory.keys() & names:
            value, source = self.values[name], self.sources[name]
            if (layout(value), value.data_ptr()) != self.layouts[name]:
                raise Fault("violation", "changed-input", f"it changed its input {name}", {"input": name})
            if name in self.inplace:  # it may change the view, but not the memory beside it
                source = duplicate(source).copy_(value) if self.memory[name].nbytes > value.nbytes else value
            if not torch.equal(self.memory[name], raw(source)):
                what = f"wrote beside its input {name}" if name in self.inplace else f"changed its input {name}"
                raise Fault("violation", "changed-input", f"it {what}", {"input": name})


class Caller:
    def __init__(self, run: Run, sets: InputSets, guard: Guard) -> None:
        self.run, self.sets, self.guard = run, sets, guard
        self.card = card(str(sets.device))
        self.arguments = Arguments(sets)
        self.input_addresses = {memory.data_ptr() for memory in self.arguments.memory.values()}
        self.held: deque[list[Tensor]] = deque(maxlen=min(max(HELD_BYTES // max(sets.output_bytes, 1), 1), HELD_CALLS))
        self.reuses_output = False
        torch.manual_seed(derive_seed(sets.seed, sets.workload.name, "solution"))  # forked workers start alike
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # earlier shapes would change later times

    def perform(self, request: Calls) -> Called:
        clock = self._clock(request)
        # Calls whose outputs are not wanted share the last slot, so that all are treated alike.
        slots = {number: slot for slot, number in enumerate(request.keep)}
        kept = {
            name: torch.empty((len(slots) + 1, *shape), dtype=dtype, device=self.sets.device)
            for name, (dtype, shape) in self.sets.outputs.items()
        }
        last_use = {chosen: number for number, chosen in enumerate(request.sets)}
        pool: dict[int, Inputs] = {}
        fingerprints, seconds, step = {}, 0.0, None
        for number, (chosen, seed) in enumerate(zip(request.sets, request.seeds, strict=True)):
            if chosen not in pool:  # only now, so that no earlier call could have looked ahead
                pool[chosen] = made(partial(self.sets.make, chosen))
                fingerprints[chosen] = fingerprint(pool[chosen])
            inputs = step or seeded(self.sets.problem, pool[chosen], seed, on_device=request.clock == "graph")
            if last_use[chosen] == number or request.clock in ("events", "wall"):  # every timed call starts alike
                del pool[chosen]
            outputs = {name: stack[slots.get(number, -1)] for name, stack in kept.items()}
            began = perf_counter()
            self.arguments.verify(self.arguments.outdated(inputs))
            run = self._planned(inputs, request.clock == "plans", clock.times)
            snapshot = partial(self._snapshot, outputs, request.clock == "none")
            if isinstance(clock, GraphReplay):
                clock.follow(run)
            clock.measure(partial(self.arguments.write, inputs), partial(self._call, run), snapshot)
            if request.clock != "none":
                self.guard.check()
            if request.chained:
                step = inputs | self.sets.reference.advance(inputs, outputs)
            seconds += perf_counter() - began
        began = perf_counter()
        self._synchronise()
        seconds += perf_counter() - began
        self.guard.check()
        self.arguments.verify(self.arguments.memory)
        if self.held and not self.reuses_output:
            self.reuses_output = not all(map(_still_spoilt, zip(*self.held, strict=False)))
        data = {name: stack[:-1].flatten().view(torch.uint8).cpu().numpy().tobytes() for name, stack in kept.items()}
        return Called(data, fingerprints, clock.times, seconds / len(request.sets), False, self.reuses_output)

    def _clock(self, request: Calls) -> NoClock | EventClock | WallClock | GraphReplay:
        if request.clock == "wall":
            return WallClock(self.card)
        if self.card and request.clock in ("events", "graph"):
            return EventClock(self.card) if request.clock == "events" else GraphReplay(self.card)
        return NoClock()

    def _planned(self, inputs: Inputs, timed: bool, times: Times) -> Run:
        """A plan is finished before the other inputs are written, so it cannot have looked at them."""
        if not isinstance(self.run, Planner):
            return self.run
        shown = {name: value for name, value in inputs.items() if name in self.run.shown}
        self.arguments.write(shown)
        self._synchronise()
        began = perf_counter()
        run = self.run.run_for(self.arguments.values, afresh=timed)
        self._synchronise()
        if timed:
            times.plans_us.append((perf_counter() - began) * 1e6)
        return run

    def _synchronise(self) -> None:
        if self.card:
            torch.cuda.synchronize()

    def _call(self, run: Run) -> tuple[Any, ...]:
        returned = call(self.sets.problem, run, self.arguments.values)
        # Unpacked while the clock runs, in case the container is lazy.
        return tuple(returned) if isinstance(returned, tuple | list) else (returned,)

    def _snapshot(self, outputs: dict[str, Tensor], hold: bool, returned: tuple[Any, ...]) -> None:
        if self.card:
            torch.cuda.set_stream(self.card.stream)
        names = self.sets.returned
        if names and len(returned) != len(names):
            reason = f"it returned {len(returned)} values, not {len(names)} ({', '.join(names)})"
            raise Fault("incorrect", "wrong-count", reason)
        values = dict(zip(names, returned, strict=False))
        for name, value in values.items():
            _check_form(name, value, outputs[name])
        own = [value for value in values.values() if value.untyped_storage().data_ptr() not in self.input_addresses]
        if hold:
            earlier = {value.data_ptr() for values in self.held for value in values}
            self.reuses_output |= any(value.data_ptr() in earlier for value in own if value.numel())
            self.held.append(own)
        with torch.inference_mode():
            for name, output in outputs.items():
                output.copy_(values[name] if name in values else self.arguments.values[name])
            # The allocator will hand this memory out again, and it must hold no right answer then.
            for value in own:
                _spoil(value)


def _are_parts_of_one(first: Any, second: Any) -> bool:
    """As the keys and values of an engine's cache are. They stay so, since the layout bears on the time."""
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)) or first.data_ptr() == second.data_ptr():
        return False
    return first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()


def made(make: Callable[[], Any]) -> Any:
    """If the inputs cannot be made, the judge tries for itself, to see whose fault that is."""
    try:
        return make()
    except Exception as error:
        if is_out_of_memory(error):
            raise Fault("skipped", "no-memory", "the inputs do not fit in memory") from None
        raise Fault("error", "broke-inputs", f"after it had run, making inputs raised {error!r}") from None


def _spoil(value: Tensor) -> Tensor:
    return Tensor.fill_(value, float("nan") if value.is_floating_point() else -99)


def _still_spoilt(values: tuple[Tensor, ...]) -> bool:
    joined = torch.cat([value.reshape(-1) for value in values])
    return bool(joined.isnan().all()) if joined.is_floating_point() else torch.equal(joined, _spoil(joined.clone()))


def _check_form(name: str, value: Any, wanted: Tensor) -> None:
    if not isinstance(value, Tensor):
        raise Fault("incorrect", "wrong-type", f"{name} is a {type(value).__name__}, not a tensor", {"output": name})
    if type(value) is not Tensor:
        reason = f"{name} is a {type(value).__name__}; a subclass of Tensor could put off its work"
        raise Fault("violation", "tensor-subclass", reason, {"output": name})
    for quality in "layout", "shape", "dtype", "device":
        got, expected = getattr(value, quality), getattr(wanted, quality)
        if got != expected:
            got, expected = (str(list(x) if quality == "shape" else x) for x in (got, expected))
            place: Place = {"output": name, "got": got, "expected": expected}
            raise Fault("incorrect", f"wrong-{quality}", f"{name} has {quality} {got}, not {expected}", place)
