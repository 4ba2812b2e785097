"""Without a GPU: do a solution's kernels compile for Hopper? Triton's interpreter accepts much that does not."""

import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from arena.judge.workers import Workers
from arena.outcomes.errors import Fault
from arena.processes.messages import Compile, Ready
from arena.workspace.problem import Workload
from arena.workspace.solution import files_in

BUDGET_SECONDS = 4  # no further workload is started after this
PATIENCE_SECONDS = 120  # kernels that never run can leave a solution waiting for their results

_HAS_KERNELS = re.compile(rb"triton|nvrtc|kernels")
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)
_WITHOUT_KERNELS = {"torch", "numpy", *sys.stdlib_module_names}


def compile_fault(workers: Workers, workloads: Sequence[Workload]) -> Fault | None:
    """Calls it on a stand-in for the GPU, since only a call tells a kernel's types and constants."""
    job, solution, problem = workers.job, workers.solution, workers.job.problem
    files = files_in(Path(solution.folder))
    if solution.backend == "torch" or not any(
        f.suffix == ".cu" or (f.suffix == ".py" and _may_have_kernels(f.read_bytes())) for f in files
    ):
        return None
    chosen = [w for w in workloads if problem.runs_on("cpu", w) and w.ranks == 1 and not w.ranges]
    smallest = min((w for w in problem.workloads.values() if not w.ranges), key=problem.input_bytes)
    began = time.monotonic()
    try:
        workers.spawn(1)
        for workload in chosen or [smallest] * problem.runs_on("cpu", smallest):
            request = Compile(job.workspace, problem, solution, workload, job.seed)
            workers.ask(request, Ready, min(job.compile_timeout, PATIENCE_SECONDS))
            if time.monotonic() - began > BUDGET_SECONDS * job.effort:
                break
    except Fault as fault:
        return fault if fault.code == "does-not-compile" else None
    except OSError:  # a timeout too
        pass
    finally:
        workers.stop()
        workers.take_log()
    return None


def _may_have_kernels(source: bytes) -> bool:
    """Of its own, or in a package that it imports."""
    imported = {name.decode() for name in _IMPORT.findall(source)}
    return bool(_HAS_KERNELS.search(source) or imported - _WITHOUT_KERNELS)


def blame_for_interpreter_error(workers: Workers, workload: Workload, fault: Fault) -> Fault:
    """The solution's, only if the compiler refuses the kernel too."""
    reason = f"Triton's interpreter cannot run it, though the compiler has no complaint: {fault.reason}"
    blamed = compile_fault(workers, [workload]) or Fault("skipped", "interpreter", reason)
    blamed.phase, blamed.log = fault.phase, fault.log
    return blamed
