"""`arena validate`: a problem must pass its own reference, and fail answers that take no work."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from arena.dispatch.local import Verdict, opened
from arena.judge.job import Job
from arena.outcomes.result import Result
from arena.workspace.problem import Problem, Workload
from arena.workspace.solution import Solution

_REFERENCE = """\
from pathlib import Path
from arena.execute.loading import import_file

run = import_file(Path({reference!r})).run
"""
_CHEAT = """
from arena.authoring.cheats import Cheat

run = Cheat(run, {kind!r}, {inputs!r}, {inplace!r})
"""


def faults(job: Job, device: str | None, quick: bool, report: Callable[[Result], None]) -> list[str]:
    problem = job.problem
    reference = _REFERENCE.format(reference=str(problem.reference))
    with opened(job, device) as verdict, tempfile.TemporaryDirectory() as root:
        Path(root, "run.py").write_text(reference, encoding="utf-8")
        own = []
        for result in verdict(replace(job, quick=quick), Solution("reference", root, None, problem.name)):
            own.append(result)
            report(result)
        found = [f"the reference fails {result.workload}: {result.reason}" for result in own if result.failed]
        passed = {result.workload for result in own if result.status == "passed"}
        if not (passed or found):
            return [f"no workload can run on {own[0].hardware}"]
        # Such an answer may be right on a check workload, but a timed one would then reward doing nothing.
        runnable = [workload for workload in job.workloads if workload.name in passed]
        for group in [[workload] for workload in runnable if workload.kind == "timed"] or [runnable] * bool(runnable):
            for kind, passes in _cheats(problem, group):
                cheat = _CHEAT.format(kind=kind, inputs=list(problem.inputs), inplace=problem.inputs_with("inplace"))
                Path(root, "run.py").write_text(reference + cheat, encoding="utf-8")
                if _goes_unnoticed(verdict, replace(job, workloads=group), root):
                    found.append(f"{passes} {', '.join(workload.name for workload in group)}")
                    break
    return found


def _goes_unnoticed(verdict: Verdict, job: Job, folder: str) -> bool:
    """A quick verdict catches most cheats, and spares the many calls of a slow reference."""
    cheat = Solution("cheat", folder, None, None, backend="torch")  # it has no kernels to compile
    for quick in True, False:
        with closing(verdict(replace(job, quick=quick), cheat)) as results:
            if any(result.status != "passed" for result in results):
                return False
    return True


def _cheats(problem: Problem, workloads: list[Workload]) -> Iterator[tuple[str, str]]:
    """Each kind of Cheat, with the start of the complaint."""
    yield "zeros", "zeros pass"
    yield "mean", "a constant passes"
    tensors = {name: spec for name, spec in problem.inputs.items() if spec.shape is not None}
    ranks = {len(spec.shape or ()) for spec in problem.outputs.values()}
    for name, spec in tensors.items():
        if len(spec.shape or ()) in ranks or problem.inputs_with("inplace"):
            yield f"copy of {name}", f"a copy of {name} passes"
    # Inputs from a file never change, and their time is marked for that.
    if tensors and not any(workload.tensors for workload in workloads):
        yield "first answer", "a constant, the answer to the first inputs, passes"
