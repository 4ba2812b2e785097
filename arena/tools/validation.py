"""`arena validate`: a problem must pass its own reference, and fail zeros."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from arena.describe.solution import Solution
from arena.dispatch.local import opened
from arena.judge.job import Job
from arena.result import Result

_REFERENCE = """\
from pathlib import Path
from arena.execute.loading import import_file

run = import_file(Path({reference!r})).run
"""
_ZEROS = """
import torch

def run(*inputs, _run=run, **options):
    returned = _run(*inputs, **options)
    for name, value in (dict(zip({inputs!r}, inputs)) | options).items():
        if name in {inplace!r} and value is not None:
            value.zero_()
    values = returned if isinstance(returned, tuple | list) else [returned]
    return [torch.zeros_like(value) for value in values if value is not None]
"""


def faults(job: Job, device: str | None, quick: bool, report: Callable[[Result], None]) -> list[str]:
    problem = job.problem
    reference = _REFERENCE.format(reference=str(problem.reference))
    zeros = reference + _ZEROS.format(inputs=list(problem.inputs), inplace=problem.inputs_with("inplace"))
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
        # Zeros may be right on a check workload, but a timed one would then reward doing nothing.
        Path(root, "run.py").write_text(zeros, encoding="utf-8")
        runnable = [workload for workload in job.workloads if workload.name in passed]
        for group in [[workload] for workload in runnable if workload.kind == "timed"] or [runnable]:
            results = list(verdict(replace(job, workloads=group), Solution("zeros", root, None, problem.name)))
            if group and not any(result.failed for result in results):
                found.append(f"zeros pass {', '.join(workload.name for workload in group)}")
    return found
