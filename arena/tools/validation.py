"""`arena validate`: a problem must pass its own reference, and fail zeros."""

import tempfile
from pathlib import Path

from arena.describe.solution import Solution
from arena.dispatch.station import Report, opened
from arena.judge.job import Depth, Job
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


def faults(job: Job, device: str | None, quick: bool, report: Report) -> list[str]:
    problem = job.problem
    reference = _REFERENCE.format(reference=str(problem.reference))
    zeros = reference + _ZEROS.format(inputs=list(problem.inputs), inplace=problem.inputs_with("inplace"))
    with opened(job, device) as runner, tempfile.TemporaryDirectory() as root:

        def judge(name: str, text: str, depth: Depth, only: list[str]) -> list[Result]:
            Path(root, "run.py").write_text(text, encoding="utf-8")
            workloads = [problem.workloads[workload] for workload in only]
            found = []
            for result in runner.results(Solution(name, root, None, problem.name), depth, workloads):
                found.append(result)
                if name == "reference":
                    report(result)
            return found

        own = judge("reference", reference, Depth(False, quick), [workload.name for workload in job.workloads])
        found = [f"the reference fails {result.workload}: {result.reason}" for result in own if result.failed]
        passed = [result for result in own if result.status == "passed"]
        if not (passed or found):
            return [f"no workload can run on {runner.device.hardware}"]
        # Zeros may be right on a check workload, but a timed one would then reward doing nothing.
        timed = [result.workload for result in passed if result.kind == "timed"]
        for group in [[name] for name in timed] or [[result.workload for result in passed]]:
            if group and not any(result.failed for result in judge("zeros", zeros, Depth(False), group)):
                found.append(f"zeros pass {', '.join(group)}")
    return found
