"""The processes that hold one solution, one for each rank."""

import tempfile
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from arena.judge.job import Job
from arena.judge.timers import Timers
from arena.outcomes.errors import Fault, HarnessError
from arena.processes import messages
from arena.processes.messages import Calls, Files, Load, Ready, Request, Start
from arena.processes.process import ForkServer, WorkerProcess, first_to_speak, waited_seconds
from arena.workspace import staleness
from arena.workspace.solution import Solution

START_SECONDS = 300  # for a worker's own start, before the solution is loaded


class Workers:
    def __init__(self, server: ForkServer, job: Job, solution: Solution, device: str, timers: Timers) -> None:
        self.server, self.job, self.solution, self.device = server, job, solution, device
        self.history: list[tuple[str, int]] = []  # each workload that these processes have met, with its seed
        self.timers = timers
        self._processes: list[WorkerProcess] = []
        self._meeting: tempfile.TemporaryDirectory[str] | None = None
        self._sources: Files = {}
        self._files: Files = {}
        self._log = ""

    @property
    def first(self) -> WorkerProcess:
        return self._processes[0]

    def load(self, ranks: int) -> None:
        """Makes sure of that many processes, with the solution in them."""
        if len(self._processes) == ranks:
            return
        self.spawn(ranks)
        try:
            self._start_and_load(ranks)
        except Fault:
            self.stop()
            raise

    def _start_and_load(self, ranks: int) -> None:
        self._meeting = tempfile.TemporaryDirectory(prefix="kernel-arena-")
        job, meeting_file = self.job, str(Path(self._meeting.name, "ranks"))
        start = Start(job.workspace, job.problem, self.solution, self.device, job.seed, 0, ranks, meeting_file)
        start.captures = job.timed and self.device != "cpu"
        try:
            self.ask(start, Ready, START_SECONDS)
        except (Fault, OSError) as error:
            if isinstance(error, Fault) and (error.status == "skipped" or error.code == "past-limit"):
                raise
            details = getattr(error, "traceback", "") or self.take_log()
            raise HarnessError(f"a worker could not start: {str(error) or repr(error)}\n{details}".strip()) from None
        try:
            self.ask(Load(), Ready, job.timeout)
        except OSError:
            raise Fault("timeout", "timeout", f"loading did not end within {job.timeout:g} s") from None

    def spawn(self, ranks: int) -> None:
        self.stop()
        self._sources = staleness.of_sources(Path(self.solution.folder))
        self._processes = [WorkerProcess(self.server, rank) for rank in range(ranks)]

    def ask(self, request: Request, answer: type, seconds: float, output_bytes: int = 0) -> list[Any]:
        """Every rank's answer, or the Fault of the first to fail."""
        if isinstance(request, Calls) and (request.workload.name, request.seed) not in self.history:
            self.history.append((request.workload.name, request.seed))
        deadline = waited_seconds() + seconds
        for rank, process in enumerate(self._processes):
            process.send(replace(request, rank=rank) if isinstance(request, Start) else request)
        replies: dict[WorkerProcess, Any] = {}
        while waiting := [process for process in self._processes if process not in replies]:
            process = first_to_speak(waiting, deadline)
            try:
                replies[process] = process.receive(answer, deadline, output_bytes)
            except Fault as fault:
                if len(self._processes) > 1 and fault.status != "skipped":
                    fault.reason = f"rank {self._processes.index(process)}: {fault.reason}"
                raise
        return [replies[process] for process in self._processes]

    def take_log(self) -> str:
        """What the solution has printed since the last call of this."""
        log, self._log = self._log + "".join(process.take_log() for process in self._processes), ""
        return messages.clip(log)

    def take_files(self) -> Files:
        """What the processes since the last call of this have used, each as they found it."""
        files, self._files = self.all_files(), {}
        return files

    def all_files(self) -> Files:
        return staleness.merged(self._files, *(self._sources | self._used_by(process) for process in self._processes))

    def _used_by(self, process: WorkerProcess) -> Files:
        """In a sandbox it can write none of them, and could claim any digest. So it is trusted only for their names."""
        if not process.sandbox:
            return process.files
        roots = staleness.Roots(self.job.workspace, self.job.problem, self.solution.folder)
        unknown = [name for name in process.files if self._sources.get(name, staleness.PRESENT) == staleness.PRESENT]
        return {name: staleness.of_file(name, file) for name in unknown if (file := roots.file_of(name))}

    def stop(self) -> None:
        for process in self._processes:
            process.stop()
        self._log, self._files = self.take_log(), self.all_files()
        self._processes, self.history = [], []
        if self._meeting:
            self._meeting.cleanup()
