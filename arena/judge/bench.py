"""One device and one problem's reference. It keeps expected values and floors from one solution to the next."""

from collections.abc import Iterator
from contextlib import contextmanager

from arena.execute.loading import import_file
from arena.execute.resources import return_spare_memory
from arena.execute.usage import Usage
from arena.judge.job import Job
from arena.judge.oracle import Oracle, blaming_reference
from arena.outcomes.errors import Fault
from arena.tensors.inputs import check_arguments
from arena.timing.device import Device
from arena.workspace import staleness
from arena.workspace.problem import CPU_INPUT_BYTES, Problem, Workload

KEPT_BYTES = 1 << 30  # of expected values


class Bench:
    def __init__(self, job: Job, device: Device) -> None:
        self.problem, self.device = job.problem, device
        self.usage = Usage(staleness.Roots(job.workspace, job.problem, None))
        with blaming_reference(job.problem, "to load"), self.usage.watching():
            self.reference = import_file(job.problem.reference)
            for workload in job.problem.workloads.values():
                check_arguments(job.problem, self.reference, workload)
        for file in staleness.data_files(job.problem.reference):
            self.usage.note(str(file), writing=False)
        self.workload_digests = staleness.of_workloads(job.problem, job.workloads)
        self._oracles: dict[tuple[str, int], Oracle] = {}

    @contextmanager
    def oracle(self, workload: Workload, seed: int) -> Iterator[Oracle]:
        return_spare_memory()
        fresh = Oracle(self.problem, self.reference, workload, seed, self.device.name, self.usage)
        oracle = self._oracles.pop((workload.name, seed), fresh)
        try:
            yield oracle
        finally:
            oracle.release(KEPT_BYTES - sum(other.kept_bytes for other in self._oracles.values()))
            self._oracles[workload.name, seed] = oracle


def obstacle(problem: Problem, workload: Workload, device: Device) -> Fault | None:
    """Why no solution can run a workload here."""
    if not problem.runs_on(device.hardware, workload):
        return Fault("skipped", "too-large", f"inputs over {CPU_INPUT_BYTES >> 20} MiB are left out on a CPU")
    # The judge and each worker hold a set and are making another.
    if (held := problem.input_bytes(workload) * 2 * (1 + workload.ranks)) > device.free_bytes():
        return Fault("skipped", "no-memory", "the inputs do not fit in memory")
    if held + 2 * problem.output_bytes(workload.values) > device.free_bytes():
        return Fault("skipped", "no-memory", "the outputs do not fit in memory")
    return None
