"""`arena doctor`: what this machine has, and what a run on it would leave out."""

import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from arena.judge.bench import obstacle
from arena.outcomes.errors import UsageError
from arena.processes.sandbox import Limits, Sandbox
from arena.timing.device import Device
from arena.workspace.catalog import Workspace
from arena.workspace.solution import missing_module

PACKAGES = ("kernel-arena", "cuda-bindings", "flashinfer-python", "ray")


def examine(space: Workspace, wanted: str | None) -> dict[str, Any]:
    device = Device(wanted)
    skipped = []
    for name in sorted(space.definitions):
        try:
            problem, solutions = space.problem(name), space.solutions_for(name)
        except UsageError as error:
            skipped.append({"problem": name, "name": name, "reason": str(error)})
            continue
        reasons = {w.name: fault.reason for w in problem.workloads.values() if (fault := obstacle(problem, w, device))}
        for solution in solutions:
            if solution.fault:
                reasons[solution.name] = solution.fault
            elif device.type not in solution.devices:
                reasons[solution.name] = f"it needs {' or '.join(solution.devices) or 'a device'}"
            elif module := missing_module(solution):
                reasons[solution.name] = f"it needs the module {module}"
            elif device.type == "cpu" and "triton" in solution.requires:
                reasons[solution.name] = "Triton's interpreter checks it on small workloads only, and it is not timed"
        skipped += [{"problem": name, "name": what, "reason": reason} for what, reason in reasons.items()]
    versions = {"python": platform.python_version(), **device.versions, **{name: _version(name) for name in PACKAGES}}
    return {
        "versions": versions,
        "device": device.name,
        "hardware": device.hardware,
        "free_bytes": device.free_bytes(),
        "disturbance": device.disturbance(own_processes=1) if device.type == "cuda" else None,
        "sandbox": Sandbox(Limits(), [], []).lack(),
        "skipped": skipped,
    }


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
