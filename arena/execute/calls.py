"""Calls a solution on one workload, inside the worker, and collects what it returns."""

import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from arena.dtypes import bits, holder
from arena.errors import Fault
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
from arena.pieces import Piece
from arena.result import Place

HELD_CALLS, HELD_BYTES = 64, 64 << 20  # of earlier outputs, which a later call must leave alone


class Arguments:
    """The tensors that the solution sees. Each input set is copied into the same addresses."""

    def __init__(self, sets: InputSets) -> None:
        self.inplace = sets.problem.inputs_with("inplace")
        self.values: Inputs = {}
        # Parts of one tensor, such as an engine's keys and values, stay so: the layout bears on the time.
        owners: dict[int, str] = {}
        for name, value in sets.first.items():
            shareable = isinstance(value, Tensor) and name not in self.inplace
            owner = owners.setdefault(value.untyped_storage().data_ptr(), name) if shareable else name
            is_part = owner != name and value.data_ptr() != sets.first[owner].data_ptr()
            self.values[name] = duplicate(value, self.values[owner] if is_part else None)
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
                if self.memory[name].nbytes == value.nbytes:
                    continue
                bits(source := duplicate(source)).copy_(bits(value))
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
        self.last_storages: list[weakref.ref[Any]] = []  # in place of outputs too large to hold
        self.reuses_output = False
        if not self.arguments.memory:  # no input tells the solution its device
            torch.set_default_device(sets.device)
        torch.manual_seed(derive_seed(sets.seed, sets.workload.name, "solution"))  # forked workers start alike
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # earlier shapes would change later times

    def perform(self, request: Calls) -> Called:
        clock = self._clock(request)
        # Calls whose outputs are not wanted share the last slot, so that all are treated alike.
        slots = {number: slot for slot, number in enumerate(request.keep)}
        kept = {
            name: torch.empty((len(slots) + 1, *shape), dtype=holder(dtype), device=self.sets.device).view(dtype)
            for name, (dtype, shape) in self.sets.forms(request.piece).items()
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
            snapshot = partial(self._snapshot, outputs, request.piece, request.clock == "none")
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
        data = {name: _bytes_of(stack[:-1]) for name, stack in kept.items()}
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

    def _snapshot(self, outputs: dict[str, Tensor], piece: Piece, hold: bool, returned: tuple[Any, ...]) -> None:
        if self.card:
            torch.cuda.set_stream(self.card.stream)
        names = self.sets.returned
        if names and len(returned) != len(names):
            reason = f"it returned {len(returned)} values, not {len(names)} ({', '.join(names)})"
            raise Fault("incorrect", "wrong-count", reason)
        values = dict(zip(names, returned, strict=False))
        for name, value in values.items():
            _check_form(name, value, *self.sets.outputs[name], outputs[name].device)
        own = [value for value in values.values() if value.untyped_storage().data_ptr() not in self.input_addresses]
        if hold and piece.of > 1:
            storages = [value.untyped_storage() for value in own]
            self.reuses_output |= any(last() is storage for last in self.last_storages for storage in storages)
            self.last_storages = list(map(weakref.ref, storages))
        elif hold:
            earlier = {value.data_ptr() for values in self.held for value in values}
            self.reuses_output |= any(value.data_ptr() in earlier for value in own if value.numel())
            self.held.append(own)
        with torch.inference_mode():
            for name, output in outputs.items():
                bits(output).copy_(piece.cut(bits(values[name] if name in values else self.arguments.values[name])))
            # The allocator will hand this memory out again, and it must hold no right answer then.
            for value in own:
                _spoil(bits(value))


def made(make: Callable[[], Any]) -> Any:
    """If the inputs cannot be made, the judge tries for itself, to see whose fault that is."""
    try:
        return make()
    except Exception as error:
        if is_out_of_memory(error):
            raise Fault("skipped", "no-memory", "the inputs do not fit in memory") from None
        raise Fault("error", "broke-inputs", f"after it had run, making inputs raised {error!r}") from None


def _bytes_of(stack: Tensor) -> bytes:
    return bits(stack).flatten().view(torch.uint8).cpu().numpy().tobytes()


def _spoil(value: Tensor) -> Tensor:
    """Bits that are all set are NaN in most kinds of float8."""
    return Tensor.fill_(
        value, float("nan") if value.is_floating_point() else 255 if value.dtype == torch.uint8 else -99
    )


def _still_spoilt(values: tuple[Tensor, ...]) -> bool:
    joined = torch.cat([bits(value).reshape(-1) for value in values])
    return bool(joined.isnan().all()) if joined.is_floating_point() else torch.equal(joined, _spoil(joined.clone()))


def _check_form(name: str, value: Any, dtype: torch.dtype, shape: tuple[int, ...], device: torch.device) -> None:
    if not isinstance(value, Tensor):
        raise Fault("incorrect", "wrong-type", f"{name} is a {type(value).__name__}, not a tensor", {"output": name})
    if type(value) is not Tensor:
        reason = f"{name} is a {type(value).__name__}; a subclass of Tensor could put off its work"
        raise Fault("violation", "tensor-subclass", reason, {"output": name})
    qualities: dict[str, Any] = {"layout": torch.strided, "shape": shape, "dtype": dtype, "device": device}
    for quality, wanted in qualities.items():
        if (found := getattr(value, quality)) != wanted:
            got, expected = (str(list(x) if quality == "shape" else x) for x in (found, wanted))
            place: Place = {"output": name, "got": got, "expected": expected}
            raise Fault("incorrect", f"wrong-{quality}", f"{name} has {quality} {got}, not {expected}", place)
