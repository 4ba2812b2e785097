"""Many machines: one Ray task for each solution, holding one card.

A task returns its results whole and only the driver stores them, so Ray's retry of a lost task stores nothing twice.
"""

import os
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from arena import store
from arena.describe import digest
from arena.describe.solution import Solution
from arena.dispatch.station import Report, Task, judge_here
from arena.errors import ArenaError, HarnessError, UsageError
from arena.result import Result

RETRIES = 3

Files = dict[str, bytes]


def judge_on_cluster(
    task: Task, solutions: Sequence[Solution], device: str | None, address: str, report: Report
) -> None:
    try:
        import ray
    except ImportError:
        raise UsageError("--ray needs Ray: pip install 'kernel-arena[ray]'") from None
    if device not in (None, "cpu", "cuda"):
        raise UsageError(f"--device {device}: with --ray, expected cpu or cuda; Ray chooses the cards")
    try:
        connection = ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"--ray {address}: {error}") from None

    @cache
    def run_file(hardware: str) -> store.RunFile | None:
        return store.RunFile(task.results, hardware, task.job.problem.name) if task.results else None

    with connection:
        has_cards = "GPU" in ray.cluster_resources()
        if device == "cuda" and not has_cards:
            raise UsageError(f"--device cuda: the cluster at {address} has no card")
        device = device or ("cuda" if has_cards else "cpu")
        remote: Any = ray.remote(num_gpus=int(device == "cuda"), max_retries=RETRIES, max_calls=1)(_judge)
        shared = ray.put(task._replace(results=None)), ray.put(_problem_files(task))
        running = [remote.remote(*shared, entry, _solution_files(entry), device) for entry in solutions]
        while running:
            (finished,), running = ray.wait(running)
            try:
                outcome = ray.get(finished)
            except ray.exceptions.RayError as error:
                raise HarnessError(f"a Ray task failed: {error}") from None
            if isinstance(outcome, ArenaError):
                raise outcome
            for result in outcome:
                if result not in task.done and (file := run_file(result.hardware)):
                    file.add(result)
                report(result)


def _problem_files(task: Task) -> Files:
    problem = task.job.problem
    files = {f"reference/{file.name}": file.read_bytes() for file in digest.with_imports(problem.reference)}
    for number, workload in enumerate(task.job.workloads):
        if workload.tensors:
            files[f"definitions/{number}.safetensors"] = (Path(problem.file).parent / workload.tensors).read_bytes()
    return files


def _solution_files(solution: Solution) -> Files:
    folder = Path(solution.folder)
    return {f"solution/{file.relative_to(folder)}": file.read_bytes() for file in digest.solution_files(folder)}


def _judge(task: Task, shared: Files, solution: Solution, own: Files, device: str) -> list[Result] | ArenaError:
    """Runs on a node, which shares no folder with the driver."""
    with tempfile.TemporaryDirectory(prefix="kernel-arena-") as root:
        os.environ["XDG_CACHE_HOME"] = root  # build caches are keyed by the folder, so none could be used again
        for name, data in (shared | own).items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_bytes(data)
        workloads = [
            replace(workload, tensors=workload.tensors and f"{number}.safetensors")
            for number, workload in enumerate(task.job.workloads)
        ]
        problem = replace(task.job.problem, file=f"{root}/definitions/{task.job.problem.name}.yaml")
        moved = task._replace(job=replace(task.job, problem=problem, workloads=workloads))
        found: list[Result] = []
        try:
            judge_here(moved, [replace(solution, folder=f"{root}/solution")], device, found.append)
        except ArenaError as error:
            return error
        return found
