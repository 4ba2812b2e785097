"""Certified calls: the worker says what to launch, and a timer launches it on inputs that the worker never saw."""

from arena.judge.trial import Trial
from arena.outcomes.errors import Fault
from arena.processes.messages import Called, Calls, Capture, Captured, Replays
from arena.timing import launch_list
from arena.timing.launch_list import Launch, LaunchList, Uncapturable

SECONDS_FOR_A_PASS = 20  # and a multiple of what plain calls would take; a replay that needs longer has hung


class Certifier:
    """Its methods raise Uncapturable for a call that no list can stand for."""

    def __init__(self, trial: Trial, first: Called) -> None:
        self._trial, self._plans, self._seconds_a_call = trial, first.plans, first.seconds_a_call
        self._lists: dict[int, LaunchList] = {}
        self._known: dict[int, dict[str, bytes]] = {}  # from which each list was planned
        self.kernels: dict[str, None] = {}  # the names of all that have been launched
        self.freezes_seed = False  # a CUDA graph would; the timer does not

    def replay(self, timer: int, calls: Calls) -> Called:
        trial = self._trial
        self._capture_for(calls.sets)
        seconds = SECONDS_FOR_A_PASS + 10 * len(calls.sets) * (self._seconds_a_call + trial.oracle.seconds_a_set)
        output_bytes = len(calls.keep) * trial.oracle.sets.output_bytes
        return trial.workers.timers.replay(timer, Replays(calls, self._lists), seconds, output_bytes)

    def _capture_for(self, sets: list[int]) -> None:
        """One list for each plan."""
        of_set = {number: self._trial.known_inputs(number, self._plans) for number in dict.fromkeys(sets)}
        known = [of_set[number] for number in sets]
        changes = {call: own for call, own in enumerate(known) if call == 0 or own != known[call - 1]}
        if changes != self._known:
            self._lists, self._known, room = {}, changes, self._most_bytes()
            for call, own in changes.items():
                self._lists[call] = launches = self._capture(own, call == 0)
                room -= sum(map(len, launches.cubins.values())) + sum(len(write.data) for write in launches.writes)
                if room < 0:
                    raise Uncapturable("the state of its plans is past the limit")

    def _capture(self, known: dict[str, bytes], is_first: bool) -> LaunchList:
        trial = self._trial
        request = Capture(trial.workload, trial.oracle.seed, known, is_first)
        try:
            (reply,) = trial.workers.ask(request, Captured, trial.job.compile_timeout, self._most_bytes() + (256 << 20))
        except (Fault, TimeoutError) as error:
            if isinstance(error, Fault) and error.code in ("bad-reply", "past-limit"):
                raise
            trial.workers.stop()
            raise Uncapturable(f"it cannot be captured in a CUDA graph: {str(error) or 'it hung'}") from None
        if isinstance(reply.launches, str):
            raise Uncapturable(reply.launches)
        launches = [step for step in reply.launches.steps if isinstance(step, Launch)]
        self.kernels |= dict.fromkeys(launch.kernel for launch in launches)
        self.freezes_seed |= any(launch.seeds_at for launch in launches)
        return reply.launches

    def _most_bytes(self) -> int:
        return launch_list.MAX_BYTES + self._trial.problem.input_bytes(self._trial.workload)
