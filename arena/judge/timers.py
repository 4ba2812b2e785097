"""The timers of one solution. None serves another, since a kernel can corrupt the process that launches it."""

from arena.judge.job import Job
from arena.outcomes.errors import Fault
from arena.processes.messages import Called, Ready, Replays, StartTimer
from arena.processes.process import ForkServer, WorkerProcess, waited_seconds
from arena.timing.launch_list import Uncapturable

START_SECONDS = 300
FIRST_SLOT = 100  # of the fork server's supervisors; workers have those of their ranks


class Timers:
    def __init__(self, server: ForkServer, job: Job, device: str) -> None:
        self._server, self._start = server, StartTimer(job.problem, device)
        self._processes: list[WorkerProcess] = []
        self._starting: list[WorkerProcess] = []

    def __len__(self) -> int:
        return len(self._processes)

    def start(self, count: int) -> None:
        """Makes sure that so many are on their way."""
        while len(self) < count:
            self._processes.append(process := WorkerProcess(self._server, FIRST_SLOT + len(self)))
            self._starting.append(process)
            process.send(self._start)

    def replay(self, number: int, request: Replays, seconds: float, output_bytes: int) -> Called:
        """Raises Uncapturable if the launches do not run by themselves."""
        self.start(number + 1)
        self._await_starts()
        try:
            self._processes[number].send(request)
            return self._processes[number].receive(Called, waited_seconds() + seconds, output_bytes)
        except (Fault, TimeoutError) as error:
            self.stop()
            raise Uncapturable(f"a replay of its launches failed: {str(error) or 'it hung'}") from None

    def stop(self) -> None:
        for process in self._processes:
            process.stop()
        self._processes, self._starting = [], []

    def _await_starts(self) -> None:
        """All of them, since one that is starting would disturb another's clock."""
        while self._starting:
            try:
                self._starting.pop().receive(Ready, waited_seconds() + START_SECONDS, 0)
            except (Fault, TimeoutError) as error:
                self.stop()
                raise Uncapturable(f"a timer could not start: {str(error) or 'it hung'}") from None
