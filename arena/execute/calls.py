"""Makes a pass of calls on one workload, in a worker or in the timer, and collects what they return."""

import sys
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

from arena.execute.planning import Planner, Run
from arena.execute.resources import is_out_of_memory
from arena.outcomes.errors import Fault
from arena.outcomes.result import Place
from arena.processes.messages import Called, Calls
from arena.tensors.arguments import Arguments
from arena.tensors.dtypes import bits, flat_bytes, holder
from arena.tensors.guard_zones import GuardedAllocations, may_guard_allocations
from arena.tensors.inputs import Inputs, InputSets, call, derive_seed, fingerprint, on_storage, seeded
from arena.tensors.pieces import Piece
from arena.timing.clocks import EventClock, NoClock, WallClock, instruments_of

HELD_CALLS, HELD_BYTES = 64, 64 << 20  # of earlier outputs, which a later call must leave alone


class Caller:
    in_timer = False  # there, seeds are tensors, and each call has the same outputs

    def __init__(self, run: Run, sets: InputSets, arguments: Arguments | None = None) -> None:
        self.run, self.sets = run, sets
        self.gpu = instruments_of(str(sets.device))
        self.arguments = arguments or Arguments(sets)
        self.input_ranges = [(m.data_ptr(), m.data_ptr() + m.nbytes) for m in self.arguments.memory.values()]
        self.held: deque[list[Tensor]] = deque(maxlen=min(max(HELD_BYTES // max(sets.output_bytes, 1), 1), HELD_CALLS))
        self.spoilt: deque[list[Tensor]] = deque(maxlen=self.held.maxlen)
        self.last_storages: list[weakref.ref[Any]] = []  # in place of outputs too large to hold
        self.reuses_output = False
        self.plans_us: list[float] = []
        if not self.arguments.memory:  # no input tells the solution its device
            torch.set_default_device(sets.device)
        torch.manual_seed(derive_seed(sets.seed, sets.workload.name, "solution"))  # forked workers start alike
        if "torch._dynamo" in sys.modules:
            torch.compiler.reset()  # earlier shapes would change later times

    def perform(self, request: Calls) -> Called:
        clock, timed = self._clock(request), request.clock in ("events", "wall")
        # Calls whose outputs are not wanted share the last slot, so that all are treated alike.
        slots = {number: slot for slot, number in enumerate(request.keep)}
        place = "cpu" if request.clock == "events" else self.sets.device  # where no later launch can mend them
        kept = {
            name: torch.empty((len(slots) + 1, *shape), dtype=holder(dtype), device=place).view(dtype)
            for name, (dtype, shape) in self.sets.forms(request.piece).items()
        }
        last_use = {chosen: number for number, chosen in enumerate(request.sets)}
        pool: dict[int, Inputs] = {}
        fingerprints, seconds, step, self.plans_us = {}, 0.0, None, []
        for number, (chosen, seed) in enumerate(zip(request.sets, request.seeds, strict=True)):
            if chosen not in pool:  # only now, so that no earlier call could have looked ahead
                pool[chosen] = made(partial(self.sets.make, chosen))
                fingerprints[chosen] = fingerprint(pool[chosen])
            inputs = step or seeded(self.sets.problem, pool[chosen], seed, on_device=self.in_timer)
            if last_use[chosen] == number or timed:  # every timed call starts alike
                del pool[chosen]
            outputs = {name: stack[slots.get(number, -1)] for name, stack in kept.items()}
            began = perf_counter()
            self.arguments.verify(self.arguments.outdated(inputs))
            run = self._run_for(number, inputs, request)
            attempt = self._guarded if request.clock == "guards" and may_guard_allocations() else self.call
            values = self.named(clock.measure(partial(self.arguments.write, inputs), partial(attempt, run)))
            self._snapshot(outputs, request.piece, request.clock == "none" and not self.in_timer, values)
            if request.chained:
                step = inputs | self.sets.reference.advance(inputs, outputs)
            seconds += perf_counter() - began
        began = perf_counter()
        self.synchronise()
        seconds += perf_counter() - began
        self.arguments.require_intact()
        if not self.reuses_output:
            self.reuses_output = not _still_spoilt([value for values in self.spoilt for value in values])
        data = {name: bytes(flat_bytes(stack[:-1])) for name, stack in kept.items()}
        return Called(
            data, fingerprints, clock.times_us or self.plans_us, seconds / len(request.sets), False, self.reuses_output
        )

    def planned(self, inputs: Inputs, timed: bool = False) -> Run:
        """A plan is finished before the other inputs are written, so it cannot have looked at them."""
        if not isinstance(self.run, Planner):
            return self.run
        self.arguments.write({name: value for name, value in inputs.items() if name in self.run.shown})
        self.synchronise()
        began = perf_counter()
        run = self.run.run_for(self.arguments.values, afresh=timed)
        self.synchronise()
        self.plans_us += [(perf_counter() - began) * 1e6] * timed
        return run

    def call(self, run: Run, values: Inputs | None = None) -> tuple[Any, ...]:
        returned = call(self.sets.problem, run, values or self.arguments.values)
        # Unpacked while the clock runs, in case the container is lazy.
        return tuple(returned) if isinstance(returned, tuple | list) else (returned,)

    def named(self, returned: tuple[Any, ...]) -> dict[str, Tensor]:
        """Refuses any that is not as the definition says."""
        names = self.sets.returned
        if names and len(returned) != len(names):
            reason = f"it returned {len(returned)} values, not {len(names)} ({', '.join(names)})"
            raise Fault("incorrect", "wrong-count", reason)
        values = dict(zip(names, returned, strict=False))
        for name, value in values.items():
            check_form(name, value, *self.sets.outputs[name], self.gpu.stream.device if self.gpu else self.sets.device)
        return values

    def synchronise(self) -> None:
        if self.gpu:
            torch.cuda.synchronize()

    def _guarded(self, run: Run) -> tuple[Any, ...]:
        with GuardedAllocations() as allocations:
            returned = self.call(run)
        self.synchronise()
        allocations.require_intact(self.named(returned))
        return returned

    def _clock(self, request: Calls) -> NoClock:
        if request.clock == "wall":
            return WallClock(self.gpu)
        return EventClock(self.gpu) if self.gpu and request.clock == "events" else NoClock()

    def _run_for(self, number: int, inputs: Inputs, request: Calls) -> Run:
        return self.planned(inputs, timed=request.clock == "plans")

    def _snapshot(self, outputs: dict[str, Tensor], piece: Piece, hold: bool, values: dict[str, Tensor]) -> None:
        if self.gpu:
            torch.cuda.set_stream(self.gpu.stream)
        with torch.inference_mode():
            for name, output in outputs.items():
                bits(output).copy_(piece.cut(bits(values[name] if name in values else self.arguments.values[name])))
        own, dropped = self._taken(values)
        if hold and piece.of > 1:
            storages = [value.untyped_storage() for value in own]
            self.reuses_output |= any(last() is storage for last in self.last_storages for storage in storages)
            self.last_storages = list(map(weakref.ref, storages))
        elif hold:
            earlier = {value.data_ptr() for values in self.held for value in values}
            self.reuses_output |= any(value.data_ptr() in earlier for value in own if value.numel())
            self.held.append(own)
            self.spoilt.append(dropped)
        # The allocator will hand this memory out again, and it must hold no right answer then.
        with torch.inference_mode():
            for value in dropped:
                _spoil(bits(value))

    def _taken(self, values: dict[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Empties `values`. Returns the outputs that are no inputs, and those that the solution has let go of."""
        returned = [value for value in values.values() if not self._is_input(value)]
        own = [on_storage(value, value.untyped_storage()) for value in returned]
        holds = [weakref.ref(value if value._base is None else value._base) for value in returned]
        values.clear()
        returned.clear()
        return own, [value for value, hold in zip(own, holds, strict=True) if hold() is None]

    def _is_input(self, value: Tensor) -> bool:
        return any(start <= value.data_ptr() < end for start, end in self.input_ranges)


def made(make: Callable[[], Any]) -> Any:
    """If the inputs cannot be made, the judge tries for itself, to see whose fault that is."""
    try:
        return make()
    except Exception as error:
        if is_out_of_memory(error):
            raise Fault("skipped", "no-memory", "the inputs do not fit in memory") from None
        raise Fault("error", "broke-inputs", f"after it had run, making inputs raised {error!r}") from None


def _spoil(value: Tensor) -> Tensor:
    """Bits that are all set are NaN in most kinds of float8."""
    return Tensor.fill_(
        value, float("nan") if value.is_floating_point() else 255 if value.dtype == torch.uint8 else -99
    )


def _still_spoilt(values: list[Tensor]) -> bool:
    for dtype in {value.dtype for value in values}:
        joined = torch.cat([bits(value).reshape(-1) for value in values if value.dtype == dtype])
        if not (joined.isnan().all() if joined.is_floating_point() else torch.equal(joined, _spoil(joined.clone()))):
            return False
    return True


def check_form(name: str, value: Any, dtype: torch.dtype, shape: tuple[int, ...], device: torch.device) -> None:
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
