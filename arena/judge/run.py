"""Takes solutions through their workloads, one at a time, and gives each pair its Result."""

import shlex
from collections.abc import Generator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from arena.describe import digest
from arena.describe.problem import CPU_INPUT_BYTES, Problem, Workload
from arena.describe.solution import Solution
from arena.errors import HarnessError, Verdict
from arena.execute.device import Device
from arena.execute.inputs import check_arguments
from arena.execute.loading import import_file
from arena.execute.messages import Load, Ready, Start
from arena.execute.process import ForkServer, Team
from arena.judge import offline, timing
from arena.judge.case import Case, blaming_reference
from arena.judge.job import Depth, Job
from arena.judge.trial import Trial
from arena.result import Failure, Phase, Result, Timing

START_SECONDS = 300  # for a worker's own start, before the solution is loaded
KEPT_EXPECTATION_BYTES = 1 << 30


class Runner:
    """Keeps the expected values and the floors from one solution to the next."""

    def __init__(self, job: Job, device: Device, server: ForkServer) -> None:
        self.job, self.problem, self.device, self.server = job, job.problem, device, server
        with blaming_reference(job.problem, "to load"):
            reference = import_file(job.problem.reference)
            for workload in job.problem.workloads.values():
                check_arguments(job.problem, reference, workload)
        self.cases = {w.name: Case(job.problem, reference, w, job.seed, device.name) for w in job.workloads}
        self.digests = digest.of_workloads(job.problem, job.workloads)
        self.kept_bytes: dict[str, int] = {}
        self.team: Team | None = None
        self.graph_fault = ""  # of the solution at hand. A failed capture costs a worker, so it is tried no more.

    def results(
        self, solution: Solution, depth: Depth, workloads: Sequence[Workload] | None = None
    ) -> Generator[Result, None, None]:
        workloads = self.job.workloads if workloads is None else workloads
        solution_digest, self.graph_fault = digest.of_solution(Path(solution.folder)), ""
        settled: tuple[Verdict, str] | None = None  # a failed load, and its log, stand for all later workloads
        if self.device.type not in solution.devices:
            settled = Verdict("skipped", "other-device", f"it needs {' or '.join(solution.devices) or 'a device'}"), ""
        if self.device.type == "cpu":
            fault = offline.compile_fault(self.job, solution, workloads[: 1 if depth.quick else None], self.server)
            settled = (fault, "") if fault else settled
        try:
            for workload in sorted(workloads, key=self.problem.input_bytes) if depth.quick else workloads:
                result = self._blank(solution, solution_digest, workload)
                if skip := None if settled else obstacle(self.problem, workload, self.device):
                    _fail(result, skip, "load", "")
                elif settled := settled or self._load(solution, workload.ranks):
                    _fail(result, settled[0], "load", settled[1])
                else:
                    self._try(solution, self.cases[workload.name], result, depth)
                if result.failure and result.failed:
                    result.failure.command = self._command(result, depth)
                yield result
                if depth.quick and result.failed:
                    break
        finally:
            self._stop_team()

    def _load(self, solution: Solution, ranks: int) -> tuple[Verdict, str] | None:
        """Makes sure of workers with the solution in them, or says why there are none."""
        if self.team and len(self.team.workers) == ranks:
            return None
        self._stop_team()
        started = False
        try:
            self.team = Team(self.server, ranks)
            meeting_file = str(Path(self.team.meeting.name, "ranks"))
            start = Start(self.problem, solution, self.device.name, self.job.seed, 0, ranks, meeting_file)
            self.team.ask(start, Ready, START_SECONDS)
            started = True
            self.team.ask(Load(), Ready, self.job.timeout)
            return None
        except Verdict as caught:
            verdict = caught
        except OSError as error:
            verdict = _timeout("loading", self.job.timeout) if started else Verdict("error", "raised", repr(error))
        log = self._stop_team()
        if not started and verdict.status != "skipped":
            raise HarnessError(f"a worker could not start: {verdict.reason}\n{verdict.traceback or log}".strip())
        return verdict, log

    def _fresh_team(self, solution: Solution, ranks: int) -> Team:
        self._stop_team()
        if failed := self._load(solution, ranks):
            raise failed[0]
        assert self.team
        return self.team

    def _try(self, solution: Solution, case: Case, result: Result, depth: Depth) -> None:
        assert self.team
        job = self.job
        trial = Trial(case, self.team, job.timeout, job.compile_timeout, depth.quick)
        try:
            trial.begin()
            to_time = (
                depth.timed and (case.workload.kind == "timed" or case.workload.recorded) and not trial.interpreted
            )
            fresh_team = partial(self._fresh_team, solution, case.workload.ranks)
            measured = timing.measure(trial, self.device, fresh_team) if to_time else None
            trial.phase = "check"
            if not (depth.quick and measured):
                trial.check()
            self.team.take_log()
            result.draws = trial.draws
            if measured:
                result.latency_us, result.floor_us, result.timing = measured
                if self.device.type == "cuda" and not depth.quick:
                    self._try_graph(trial, measured.timing)
            if trial.interpreted:
                result.reason = "checked under Triton's interpreter, and not timed"
        except TimeoutError:
            first = trial.phase == "first-call"
            verdict = _timeout(f"the {trial.phase} phase", job.compile_timeout if first else job.timeout)
            _fail(result, verdict, trial.phase, self._stop_team())
        except Verdict as verdict:
            # Any failure may have left the process or its CUDA context broken, and other ranks waiting.
            harmless = verdict.code in ("too-large", "not-implemented") and case.workload.ranks == 1
            _fail(result, verdict, trial.phase, self.team.take_log() if harmless and self.team else self._stop_team())
            result.draws = trial.draws
        others = sum(size for name, size in self.kept_bytes.items() if name != case.workload.name)
        self.kept_bytes[case.workload.name] = case.release(KEPT_EXPECTATION_BYTES - others)

    def _try_graph(self, trial: Trial, found: Timing) -> None:
        """The outcome is shown on the board, and fails nobody."""
        fault = "it synchronises" if found.synchronises else self.graph_fault
        if not fault:
            try:
                trial.check_graph_replay()
            except (Verdict, TimeoutError) as error:
                fault = self.graph_fault = f"{trial.case.workload.name}: {str(error) or 'it hung'}"
                self._stop_team()
        found.graph_safe, found.graph_fault = not fault, fault

    def _stop_team(self) -> str:
        team, self.team = self.team, None
        if team is None:
            return ""
        team.stop()
        return team.take_log()

    def _blank(self, solution: Solution, solution_digest: str, workload: Workload) -> Result:
        return Result(
            problem=self.problem.name,
            solution=solution.name,
            workload=workload.name,
            hardware=self.device.hardware,
            status="passed",
            kind=workload.kind,
            settings=self.problem.settings,
            path=solution.path,
            author=solution.author,
            description=solution.description,
            seed=self.job.seed,
            created=datetime.now(UTC).isoformat(timespec="microseconds"),
            versions=self.device.versions,
            solution_digest=solution_digest,
            workload_digest=self.digests[workload.name],
        )

    def _command(self, result: Result, depth: Depth) -> str:
        """Repeats a result: the inputs and the solution's seed follow from the seed and the workload's name."""
        job = self.job
        solution, words = result.path or result.solution, []
        if Path(job.workspace) != Path.cwd():
            words = ["--workspace", job.workspace]
            solution = str(Path(job.workspace, result.path)) if result.path else solution
        for axis, value in result.settings.items():
            words += ["--set", f"{axis}={value}"]
        if result.status == "timeout":
            words += ["--timeout", f"{job.timeout:g}", "--compile-timeout", f"{job.compile_timeout:g}"]
        verb = "run" if depth.timed and result.kind == "timed" else "check"
        chosen = ["--problem", result.problem, "--solution", solution, "--workload", result.workload]
        words += ["--quick"] * depth.quick
        return shlex.join(["arena", verb, *chosen, "--seed", str(result.seed), "--device", self.device.name, *words])


def obstacle(problem: Problem, workload: Workload, device: Device) -> Verdict | None:
    """Why no solution can run a workload here."""
    if not problem.runs_on(device.hardware, workload):
        return Verdict("skipped", "too-large", f"inputs over {CPU_INPUT_BYTES >> 20} MiB are left out on a CPU")
    # The judge and each worker hold a set and are making another.
    if problem.input_bytes(workload) * 2 * (1 + workload.ranks) > device.free_bytes():
        return Verdict("skipped", "no-memory", "the inputs do not fit in memory")
    return None


def _fail(result: Result, verdict: Verdict, phase: Phase, log: str) -> None:
    result.status, result.reason = verdict.status, verdict.reason
    result.failure = Failure(phase=phase, code=verdict.code)
    if result.failed:
        result.failure.place, result.failure.traceback, result.failure.log = verdict.place, verdict.traceback, log


def _timeout(doing: str, seconds: float) -> Verdict:
    return Verdict("timeout", "timeout", f"{doing} did not end within {seconds:g} s")
