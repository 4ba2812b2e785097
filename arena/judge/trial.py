"""One solution on one workload: passes of calls in the worker, each checked by the judge."""

import math
import random
import time
from collections.abc import Sequence

import torch
from torch import Tensor

from arena.checks import budget, tensors
from arena.checks.sampler import Sample
from arena.errors import HarnessError, Verdict
from arena.execute.inputs import derive_seed, raw
from arena.execute.messages import Called, Calls, Clock, Times
from arena.execute.process import Team
from arena.judge.case import POOL, Case
from arena.result import Draws, Phase

KEPT_BYTES = 32 << 20  # of one pass's outputs; past that, a random choice of calls is checked
SEED_RUN = 32  # calls with consecutive seeds, between jumps


class Trial:
    def __init__(self, case: Case, team: Team, timeout: float, compile_timeout: float, quick: bool) -> None:
        self.case, self.team, self.quick = case, team, quick
        self.seconds_left = compile_timeout
        self.timeout, self.compile_timeout = timeout, compile_timeout
        self.phase: Phase = "first-call"
        self.draws: Draws | None = None
        self.seconds_a_call, self.interpreted = math.inf, False
        self.stacks: dict[str, Tensor] = {}  # the last pass's outputs, call by call
        self.random = random.Random(derive_seed(case.seed, case.workload.name, "plan"))

    def begin(self) -> None:
        """The first call, which may compile, and a second one that shows the pace."""
        case, seed = self.case, self._seeds(1)
        self.perform([0], seeds=seed)
        first = self._law_draws([0])
        if case.workload.chained:
            case.try_advance(self._call_outputs(0))
        self.phase, self.seconds_left = "check", self.timeout
        seeded = case.problem.inputs_with("seed")
        if seeded or not self.interpreted:  # the interpreter compiles nothing, so its first call has shown the pace
            self.perform([0], seeds=seed)
        if seeded and not all(map(torch.equal, first, self._law_draws([0]))):
            raise Verdict("incorrect", "not-repeatable", "the same inputs and seed gave different draws")

    def move_to(self, team: Team) -> None:
        """Goes on in a fresh worker, with the time that was left."""
        phase, seconds_left = self.phase, self.seconds_left
        self.team, self.phase, self.seconds_left = team, "first-call", self.compile_timeout
        self.begin()
        self.phase, self.seconds_left = phase, seconds_left

    def check(self) -> None:
        case, workload = self.case, self.case.workload
        brief = self.interpreted or (case.device == "cpu" and workload.kind == "timed")
        patience = math.inf if case.device != "cpu" else self.seconds_left / 3
        if brief:
            patience = min(patience, budget.BRIEF_SECONDS)
        if draws_a_call := sum(draws.numel() for draws in self._law_draws([0])):
            calls = budget.calls_for_draws(workload.calls, draws_a_call, self.seconds_a_call, patience)
        else:
            calls = int(min(budget.MATCH_CALLS, patience / self.seconds_a_call))
        if self.quick:
            calls = int(min(calls, budget.QUICK_CALLS, budget.QUICK_SECONDS / self.seconds_a_call))
        calls = max(calls, 2)
        if workload.chained:
            self.perform([0] * calls, chained=True)
        else:
            self.perform([POOL[-1 - number * min(len(POOL), calls) // calls] for number in range(calls)])

    def check_graph_replay(self) -> None:
        if not self.case.problem.inputs_with("seed"):
            self.perform([POOL[number * len(POOL) // budget.REPLAYS] for number in range(budget.REPLAYS)], "graph")
            return
        # A graph may hold its seed, so its draws are not independent. They must be those of a plain call.
        sets, seeds, draws = list(POOL), self._seeds(1) * len(POOL), []
        clocks: list[Clock] = ["none", "graph"]
        for clock in clocks:
            choices = self.random.getstate()  # both passes keep the same calls
            kept, _ = self._ask(sets, clock, seeds, chained=False)
            self.random.setstate(choices)
            self._require_matches(kept)
            draws.append(self._law_draws(kept))
        if not all(map(torch.equal, *draws)):
            raise Verdict("incorrect", "not-repeatable", "a replay and a plain call with its seed drew differently")

    def perform(
        self, sets: Sequence[int], clock: Clock = "none", seeds: list[int] | None = None, chained: bool = False
    ) -> Times:
        """Makes one pass and checks its outputs, timed or not."""
        kept, times = self._ask(sets, clock, seeds or self._seeds(len(sets)), chained)
        self._require_matches(kept)
        self._require_laws(kept)
        return times

    def _ask(self, sets: Sequence[int], clock: Clock, seeds: list[int], chained: bool) -> tuple[list[int], Times]:
        """Fills `stacks`, and returns the input set of each call in them."""
        case = self.case
        case.prepare(sets)
        keep = range(len(sets))
        room = max(KEPT_BYTES // max(case.output_bytes, 1), 1)
        # The judge chooses at random so that a solution cannot tell which calls count.
        kept = sorted(self.random.sample(keep, room)) if room < len(sets) else list(keep)
        request = Calls(case.workload, list(sets), seeds, kept, clock, chained)
        began = time.monotonic()
        replies: list[Called] = self.team.ask(request, Called, self.seconds_left, len(kept) * case.output_bytes)
        self.seconds_left -= time.monotonic() - began
        by_rank, called = [self._unpack(request, reply) for reply in replies], replies[0]
        self.stacks = {name: self._join(name, [stacks[name] for stacks in by_rank]) for name in case.outputs}
        if len(sets) == 1:
            self.seconds_a_call, self.interpreted = called.seconds_a_call, self.interpreted or called.interpreted
        return [sets[number] for number in kept], called.times

    def _seeds(self, count: int) -> list[int]:
        starts = [self.random.randrange((1 << 31) - SEED_RUN) for _ in range(0, count, SEED_RUN)]
        return [starts[number // SEED_RUN] + number % SEED_RUN for number in range(count)]

    def _unpack(self, request: Calls, called: Called) -> dict[str, Tensor]:
        case = self.case
        for number in set(request.sets):
            if called.fingerprints.get(number) != case.expectations[number].fingerprint:
                case.require_repeatable(number)
                raise Verdict("violation", "changed-input", "it changed the inputs that its worker keeps or makes")
        timed = len(request.sets) if request.clock in ("events", "wall") else 0
        shapes = {name: [len(request.keep), *shape] for name, (_, shape) in case.outputs.items()}
        for name, shape in shapes.items():
            if dimension := self._sharded_dimension(name):
                shape[dimension] //= case.workload.ranks
        sizes = {name: dtype.itemsize * math.prod(shapes[name]) for name, (dtype, _) in case.outputs.items()}
        lengths = len(called.times.returned_us), len(called.times.settled_us)
        if {name: len(data) for name, data in called.outputs.items()} != sizes or lengths != (timed, timed):
            raise Verdict("error", "bad-reply", "its worker did not send the outputs and times that were asked for")
        stacks = {}
        for name, (dtype, _) in case.outputs.items():
            data = bytearray(called.outputs[name])
            flat = torch.frombuffer(data, dtype=dtype) if data else torch.empty(0, dtype=dtype)
            stacks[name] = flat.view(shapes[name]).to(case.device)
        return stacks

    def _sharded_dimension(self, name: str) -> int | None:
        """Of an output's stack."""
        problem = self.case.problem
        dimension = (problem.inputs | problem.outputs)[name].dimension(problem.sharded)
        return None if dimension is None else dimension + 1

    def _join(self, name: str, by_rank: list[Tensor]) -> Tensor:
        if len(by_rank) > 1 and (dimension := self._sharded_dimension(name)):
            return torch.cat(by_rank, dimension)
        for rank, stack in enumerate(by_rank[1:], 1):
            if not torch.equal(raw(stack), raw(by_rank[0])):
                raise Verdict("incorrect", "ranks-differ", f"ranks 0 and {rank} return different {name}")
        return by_rank[0]

    def _call_outputs(self, call: int) -> dict[str, Tensor]:
        return {name: stack[call] for name, stack in self.stacks.items()}

    def _law_draws(self, sets: Sequence[int]) -> list[Tensor]:
        """For each law, the last pass's draws [calls, rows, samples]."""
        found = []
        for law, (view, support) in enumerate(self.case.expectations[sets[0]].laws):
            if isinstance(view, str):
                draws = self.stacks[view]
            else:
                views = [self.case.expectations[number].laws[law][0] for number in sets]
                draws = torch.stack([self.case.view(view, self._call_outputs(call)) for call, view in enumerate(views)])
            if draws.ndim not in (2, 3) or draws.shape[1] != support.rows or draws.is_floating_point():
                raise HarnessError(
                    f"{self.case.problem.reference}: a law's view must give integers, a row for each row"
                )
            found.append(draws.long().reshape(len(sets), support.rows, -1))
        return found

    def _require_matches(self, sets: Sequence[int]) -> None:
        case = self.case
        for call, number in enumerate(sets):
            for match in case.expectations[number].matches:
                got = case.view(match.view, self._call_outputs(call))
                name = match.view if isinstance(match.view, str) else match.view.__name__
                if got.shape != match.expected.shape:
                    shapes = f"{list(match.expected.shape)}, not {list(got.shape)}"
                    raise HarnessError(f"{case.problem.reference}: its expected {name} has shape {shapes}")
                try:
                    tensors.compare(name, got, match)
                except Verdict as verdict:
                    verdict.place["input_set"] = number
                    raise

    def _require_laws(self, sets: Sequence[int]) -> None:
        case = self.case
        all_draws = self._law_draws(sets)
        false_alarm = budget.false_alarm(len(case.problem.workloads), len(all_draws))
        for law, draws in enumerate(all_draws):
            sample = Sample(
                {number: case.expectations[number].laws[law][1] for number in sets}, sets, draws, false_alarm
            )
            try:
                if len(sets) == 1:
                    sample.require_possible()
                else:
                    sample.require_lawful(torch.Generator(case.device).manual_seed(self.random.getrandbits(63)))
            except Verdict as verdict:
                row = verdict.place.get("row")
                self.draws = sample.summary(None if row is None else int(row))
                raise
            if len(sets) > 1 and (self.draws is None or draws.numel() > self.draws.count):
                self.draws = sample.summary()
