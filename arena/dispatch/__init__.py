"""Where solutions are judged: in this process, on several GPUs, or on a Ray cluster."""

from collections.abc import Sequence

from arena.dispatch.local import Results, judge_here
from arena.judge.job import Job
from arena.workspace.solution import Solution


def listed_devices(devices: str) -> list[str]:
    """An empty name becomes one that is refused, so that it is not taken for the default."""
    return [part.strip() or "?" for part in devices.split(",")]


def dispatch(job: Job, solutions: Sequence[Solution], device: str | None, ray: str | None) -> Results:
    if ray:
        from arena.dispatch.cluster import judge_on_cluster

        return judge_on_cluster(job, solutions, device, ray)
    if device and "," in device:
        from arena.dispatch.gpus import judge_on_gpus

        return judge_on_gpus(job, solutions, listed_devices(device))
    return judge_here(job, solutions, device)
