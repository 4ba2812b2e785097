"""Takes solutions through their workloads, one worker at a time, and gives each pair its Result."""

import shlex
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from arena.describe import digest
from arena.describe.problem import CPU_INPUT_BYTES, Problem, Workload
from arena.describe.solution import Solution
from arena.errors import HarnessError, Verdict
from arena.execute.device import Device
from arena.execute.inputs import check_arguments
from arena.execute.loading import import_file
from arena.execute.messages import Load, Ready, Start
from arena.execute.process import ForkServer, WorkerProcess
from arena.judge import timing
from arena.judge.case import POOL, Case, blaming_reference
from arena.judge.trial import Trial
from arena.result import Failure, Phase, Result

START_SECONDS = 300  # for a worker's own start, before the solution is loaded
KEPT_EXPECTATION_BYTES = 1 << 30


@dataclass(frozen=True)
class Options:
    workspace: Path
    seed: int
    timeout: float
    compile_timeout: float
    timed: bool


class Judge:
    def __init__(
        self, problem: Problem, workloads: Sequence[Workload], device: Device, server: ForkServer, options: Options
    ) -> None:
        self.problem, self.device, self.server, self.options = problem, device, server, options
        with blaming_reference(problem, "to load"):
            reference = import_file(problem.reference)
            for workload in problem.workloads.values():
                check_arguments(problem, reference, workload)
        self.cases = [Case(problem, reference, workload, options.seed, device.name) for workload in workloads]
        self.digests = digest.of_workloads(problem)
        self.kept_bytes: dict[str, int] = {}
        self.worker: WorkerProcess | None = None

    def results(self, solution: Solution, solution_digest: str) -> Generator[Result, None, None]:
        settled: tuple[Verdict, str] | None = None  # a failed load, and its log, stand for all later workloads
        if self.device.type not in solution.devices:
            settled = Verdict("skipped", "other-device", f"it needs {' or '.join(solution.devices) or 'a device'}"), ""
        try:
            for case in self.cases:
                result = self._blank(solution, solution_digest, case.workload)
                if obstacle := None if settled else self._obstacle(case.workload):
                    self._fail(result, obstacle, "load", "")
                elif settled := settled or self._load(solution):
                    self._fail(result, settled[0], "load", settled[1])
                else:
                    self._try(case, result)
                yield result
        finally:
            self._stop_worker()

    def _obstacle(self, workload: Workload) -> Verdict | None:
        if not self.problem.runs_on(self.device.hardware, workload):
            return Verdict("skipped", "too-large", f"inputs over {CPU_INPUT_BYTES >> 20} MiB are left out on a CPU")
        # The judge and the worker each hold a set and are making another.
        if self.problem.input_bytes(workload) * len(POOL) > self.device.free_bytes():
            return Verdict("skipped", "no-memory", "the inputs do not fit in memory")
        return None

    def _load(self, solution: Solution) -> tuple[Verdict, str] | None:
        """Makes sure of a worker with the solution in it, or says why there is none."""
        if self.worker:
            return None
        started = False
        try:
            self.worker = WorkerProcess(self.server)
            self.worker.ask(Start(self.problem, solution, self.device.name, self.options.seed), Ready, START_SECONDS)
            started = True
            self.worker.ask(Load(), Ready, self.options.timeout)
            return None
        except Verdict as caught:
            verdict = caught
        except OSError as error:
            verdict = _timeout("loading", self.options.timeout) if started else Verdict("error", "raised", repr(error))
        log = self._stop_worker()
        if not started and verdict.status != "skipped":
            raise HarnessError(f"a worker could not start: {verdict.reason}\n{verdict.traceback or log}".strip())
        return verdict, log

    def _try(self, case: Case, result: Result) -> None:
        assert self.worker
        options = self.options
        trial = Trial(case, self.worker, options.timeout, options.compile_timeout)
        try:
            trial.begin()
            to_time = options.timed and case.workload.kind == "timed"
            measured = timing.measure(trial, self.device) if to_time and not trial.interpreted else None
            trial.phase = "check"
            trial.check()
            if measured:
                result.latency_us, result.floor_us, result.timing = measured
            if trial.interpreted:
                result.reason = "checked under Triton's interpreter, and not timed"
            self.worker.take_log()
        except TimeoutError:
            first = trial.phase == "first-call"
            verdict = _timeout(f"the {trial.phase} phase", options.compile_timeout if first else options.timeout)
            self._fail(result, verdict, trial.phase, self._stop_worker())
        except Verdict as verdict:
            # Any failure may have left the process or its CUDA context broken.
            log = self.worker.take_log() if verdict.code in ("too-large", "not-implemented") else self._stop_worker()
            self._fail(result, verdict, trial.phase, log)
        result.draws = trial.draws
        others = sum(size for name, size in self.kept_bytes.items() if name != case.workload.name)
        self.kept_bytes[case.workload.name] = case.release(KEPT_EXPECTATION_BYTES - others)

    def _stop_worker(self) -> str:
        worker, self.worker = self.worker, None
        if worker is None:
            return ""
        worker.stop()
        return worker.take_log()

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
            seed=self.options.seed,
            created=datetime.now(UTC).isoformat(timespec="microseconds"),
            versions=self.device.versions,
            solution_digest=solution_digest,
            workload_digest=self.digests[workload.name],
        )

    def _fail(self, result: Result, verdict: Verdict, phase: Phase, log: str) -> None:
        result.status, result.reason = verdict.status, verdict.reason
        result.failure = Failure(phase=phase, code=verdict.code)
        if result.failed:
            result.failure = Failure(
                phase=phase,
                code=verdict.code,
                place=verdict.place,
                traceback=verdict.traceback,
                log=log,
                command=self._command(result),
            )

    def _command(self, result: Result) -> str:
        """Repeats a result: the inputs and the solution's seed follow from the seed and the workload's name."""
        options = self.options
        solution, words = result.path or result.solution, []
        if options.workspace != Path.cwd():
            words = ["--workspace", str(options.workspace)]
            solution = str(options.workspace / result.path) if result.path else solution
        for axis, value in result.settings.items():
            words += ["--set", f"{axis}={value}"]
        if result.status == "timeout":
            words += ["--timeout", f"{options.timeout:g}", "--compile-timeout", f"{options.compile_timeout:g}"]
        verb = "run" if options.timed and result.kind == "timed" else "check"
        chosen = ["--problem", result.problem, "--solution", solution, "--workload", result.workload]
        return shlex.join(["arena", verb, *chosen, "--seed", str(result.seed), "--device", self.device.name, *words])


def _timeout(doing: str, seconds: float) -> Verdict:
    return Verdict("timeout", "timeout", f"{doing} did not end within {seconds:g} s")
