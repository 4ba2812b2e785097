"""`arena profile`: one call of a solution, measured in a worker or handed to a debugger or another tool."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

from arena.boards import store
from arena.judge.job import Job, plan
from arena.outcomes.errors import ArenaError, Fault, HarnessError, UsageError
from arena.outcomes.result import Setting
from arena.processes.isolation import Isolation
from arena.processes.process import ForkServer
from arena.workspace.catalog import Workspace
from arena.workspace.solution import Solution

log = logging.getLogger("arena")

INNER = "outer-tool"  # the value of --under in the process that ncu or compute-sanitizer starts
_TOOL_FLAGS = {
    "ncu": ["--profile-from-start", "off"],
    "compute-sanitizer": ["--error-exitcode=1", "--report-api-errors=no"],
}


class Launch(Struct):
    name: str
    us: float
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    spill_bytes: int | None = None  # local memory a thread; known only for what a CUDA graph can capture


class Profile(Struct, omit_defaults=True):
    launches: list[Launch]  # on a CPU, torch's operators
    synchronisations: list[str]
    peak_bytes: int  # of torch's allocator, outputs included
    error: str = ""  # the solution failed, and this is how
    log: str = ""  # what it printed


class Call(Struct):
    job: Job
    solution: Solution
    device: str | None
    input_set: int


def profile(
    problem: str,
    solution: str | Path,
    workload: str,
    *,
    workspace: str | Path = ".",
    results: str | Path | None = None,
    device: str | None = None,
    seed: int | None = None,
    settings: Mapping[str, Setting] | None = None,
    input_set: int | None = None,
    under: str | None = None,
) -> Profile:
    """With no seed, it takes the inputs of the newest stored result if that failed. `under` leaves the rest empty."""
    space = Workspace(workspace)
    described = space.problem(problem, settings)
    (chosen,) = space.solutions_for(problem, [solution])
    records = store.read(space, problem, space.results(results)) if seed is None else []
    own = [r for r in records if (r.source, r.workload, r.settings) == (chosen.source, workload, described.settings)]
    if own and own[-1].failed and (failure := own[-1].failure):
        seed = own[-1].seed
        input_set = int(failure.place.get("input_set", 0)) if input_set is None else input_set
        if failure.drawn:
            workload, seed = f"{workload}/{failure.drawn.number}", failure.drawn.seed
    job = plan(space, problem, workloads=[workload], seed=seed, settings=settings)
    if len(job.workloads) > 1 or job.workloads[0].ranks > 1:
        raise UsageError(f"{workload}: profile takes one workload, of one rank")
    call = Call(job, chosen, device, input_set or 0)
    log.info("%s, seed %d, input set %d", chosen.name, job.seed, call.input_set)
    if under is None:
        return _in_worker(call)
    error = _in_this_process(call, under) if under in ("pdb", INNER) else _hand_over(call, workload, under)
    return Profile([], [], 0, error)


def _in_worker(call: Call) -> Profile:
    with ForkServer() as server, closing(Isolation(server)) as isolation:
        try:
            found = isolation.call(call.job.compile_timeout, _measured, call)
        except Fault as fault:
            for kind in UsageError, HarnessError:
                if fault.code == kind.__name__.lower():
                    raise kind(fault.reason) from None
            return Profile([], [], 0, f"{fault.traceback}{fault.reason}", fault.log)
        return msgspec.structs.replace(found, log=isolation.take_log())


@contextmanager
def _prepared(call: Call) -> Iterator[tuple[Callable[[], Any], Any]]:
    from arena.inspecting import launches
    from arena.timing.device import Device

    device = Device(call.device)
    with device.reserved():
        yield launches.prepare(call.job, call.solution, device, call.input_set), device


def _measured(call: Call) -> Profile:
    from arena.inspecting import launches

    try:
        with _prepared(call) as (work, device):
            return msgspec.convert(launches.measure(work, device), Profile)
    except ArenaError as error:
        raise Fault("error", type(error).__name__.lower(), str(error)) from None


def _in_this_process(call: Call, under: str) -> str:
    import pdb
    import traceback

    from arena.inspecting import launches

    try:
        with _prepared(call) as (work, device):
            if under == "pdb":
                pdb.Pdb(skip=["arena.*"]).runcall(work)
            else:
                launches.for_outer_tool(work, device)
    except ArenaError:
        raise
    except Exception:
        return traceback.format_exc()
    return ""


def _hand_over(call: Call, workload: str, under: str) -> str:
    try:
        tool, *flags = shlex.split(under)
    except ValueError:
        raise UsageError(f"--under {under!r}: expected a command") from None
    if not shutil.which(tool):
        raise UsageError(f"--under: {tool} is not on the PATH")
    job = call.job
    inner = {"problem": job.problem.name, "solution": call.solution.folder, "workload": workload, "under": INNER}
    named = inner | {"seed": job.seed, "input-set": call.input_set, "workspace": job.workspace, "device": call.device}
    words = [f"--{flag}={value}" for flag, value in named.items() if value is not None]
    words += [f"--set={key}={value}" for key, value in job.problem.settings.items()]
    command = [tool, *_TOOL_FLAGS.get(Path(tool).name, []), *flags, sys.executable, "-m", "arena", "profile", *words]
    # torch's allocator would hide a stray access inside one of its large blocks.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if Path(tool).name == "compute-sanitizer" else {}
    output: IO[str] | None = sys.__stderr__ if sys.stdout is sys.stderr else None  # as under --json
    code = subprocess.call(command, env=os.environ | uncached, stdout=output)
    return f"{tool} ended with code {code}" if code else ""
