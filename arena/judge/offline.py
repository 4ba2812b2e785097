"""Without a card: do a solution's kernels compile for Hopper? Triton's interpreter accepts much that does not."""

import re
import time
from collections.abc import Sequence
from pathlib import Path

from arena.describe import digest
from arena.describe.problem import Workload
from arena.describe.solution import Solution
from arena.errors import Verdict
from arena.execute.messages import Compile, Ready
from arena.execute.process import ForkServer, Team
from arena.judge.job import Job

BUDGET_SECONDS = 8  # no further workload is started after this
PATIENCE_SECONDS = 120  # kernels that never run can leave a solution waiting for their results

_HAS_KERNELS = re.compile(rb"triton|nvrtc|kernels")


def compile_fault(job: Job, solution: Solution, workloads: Sequence[Workload], server: ForkServer) -> Verdict | None:
    """Calls it on a stand-in for the card, since only a call tells a kernel's types and constants."""
    files = digest.solution_files(Path(solution.folder))
    if not any(f.suffix == ".cu" or (f.suffix == ".py" and _HAS_KERNELS.search(f.read_bytes())) for f in files):
        return None
    problem = job.problem
    chosen = [w for w in workloads if problem.runs_on("cpu", w) and w.ranks == 1]
    smallest = min(problem.workloads.values(), key=problem.input_bytes)
    team, began = Team(server, 1), time.monotonic()
    try:
        for workload in chosen or [smallest] * problem.runs_on("cpu", smallest):
            team.ask(Compile(problem, solution, workload, job.seed), Ready, min(job.compile_timeout, PATIENCE_SECONDS))
            if time.monotonic() - began > BUDGET_SECONDS:
                break
    except Verdict as verdict:
        return verdict if verdict.code == "does-not-compile" else None
    except OSError:  # a timeout too
        pass
    finally:
        team.stop()
    return None
