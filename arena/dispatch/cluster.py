"""Many machines: one Ray task for each solution, holding one GPU.

A task returns its results whole and only the driver stores them, so Ray's retry of a lost task stores nothing twice.
"""

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from arena.dispatch.local import Results, judge_here
from arena.judge.job import Job
from arena.outcomes.errors import ArenaError, HarnessError, UsageError
from arena.outcomes.result import Result
from arena.workspace import staleness, standalone
from arena.workspace.solution import Solution, named_files

log = logging.getLogger("arena")

RETRIES = 3

Files = dict[str, bytes]


def judge_on_cluster(job: Job, solutions: Sequence[Solution], device: str | None, address: str) -> Results:
    try:
        import ray
    except ImportError:
        raise UsageError("--ray needs Ray: pip install 'kernel-arena[ray]'") from None
    if device not in (None, "cpu", "cuda"):
        raise UsageError(f"--device {device}: with --ray, expected cpu or cuda; Ray chooses the GPUs")
    with ExitStack() as held:
        try:
            if not ray.is_initialized():  # a caller's own connection is used, and stays open
                held.enter_context(ray.init(address, log_to_driver=False, logging_level="ERROR"))
        except (ConnectionError, ValueError) as error:
            raise UsageError(f"--ray {address}: {error}") from None
        device = device or ("cuda" if _can_have_gpus(ray) else None)
        if device is None:
            log.warning("The cluster at %s has no GPU, so its CPUs judge; --device cuda waits for one", address)
        elif device == "cuda" and "GPU" not in ray.cluster_resources():
            if not _can_have_gpus(ray):
                raise UsageError(f"--device cuda: the cluster at {address} has no GPU, and cannot start one")
            log.info("Waiting for the cluster at %s to start a node with a GPU", address)
        remote: Any = ray.remote(num_gpus=int(device == "cuda"), max_retries=RETRIES, max_calls=1)(_task)
        shared = ray.put(job), ray.put(_problem_files(job))
        running = [remote.remote(*shared, entry, _solution_files(entry), device or "cpu") for entry in solutions]
        held.callback(lambda: [ray.cancel(task, force=True) for task in running])  # after Ctrl-C or a fault
        while running:
            (finished,), running = ray.wait(running)
            try:
                outcome = ray.get(finished)
            except ray.exceptions.RayError as error:
                raise HarnessError(f"a Ray task failed: {error}") from None
            if isinstance(outcome, ArenaError):
                raise outcome
            yield from outcome


def _can_have_gpus(ray: Any) -> bool:
    """Now, or once the autoscaler has started a node. Ray has no public way to ask the second."""
    with suppress(AttributeError):
        groups = ray._private.state.state.get_cluster_config().node_group_configs
        if any(group.resources.get("GPU") and group.max_count for group in groups):
            return True
    return "GPU" in ray.cluster_resources()


def _problem_files(job: Job) -> Files:
    reference = job.problem.reference
    used = [*standalone.with_imports(reference), *staleness.data_files(reference)]
    inside = [file for file in used if file.is_relative_to(reference.parent)]
    files = {f"reference/{file.relative_to(reference.parent)}": file.read_bytes() for file in inside}
    for number, workload in enumerate(job.workloads):
        if workload.tensors:
            files[f"definitions/{number}.safetensors"] = (Path(job.problem.file).parent / workload.tensors).read_bytes()
    return files


def _solution_files(solution: Solution) -> Files:
    named = {} if solution.fault else named_files(Path(solution.folder))
    return {f"solution/{name}": file.read_bytes() for name, file in named.items()}


def _task(job: Job, shared: Files, solution: Solution, own: Files, device: str) -> list[Result] | ArenaError:
    """Runs on a node, which shares no folder with the driver."""
    with tempfile.TemporaryDirectory(prefix="kernel-arena-") as root:
        os.environ["XDG_CACHE_HOME"] = root  # build caches are keyed by the folder, so none could be used again
        for name, data in (shared | own).items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_bytes(data)
        workloads = [
            replace(workload, tensors=workload.tensors and f"{number}.safetensors")
            for number, workload in enumerate(job.workloads)
        ]
        problem = replace(job.problem, file=f"{root}/definitions/{job.problem.name}.yaml")
        moved = replace(job, problem=problem, workloads=workloads)
        try:
            return list(judge_here(moved, [replace(solution, folder=f"{root}/solution")], device))
        except ArenaError as error:
            return error
