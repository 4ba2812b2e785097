"""new, validate and profile: the commands for someone who is writing a solution or a problem."""

import bdb
import os
import pdb
import shlex
import shutil
import subprocess
import sys
import traceback
from argparse import Namespace
from pathlib import Path

from msgspec.structs import asdict

from arena import store
from arena.cli.common import Outcome, options, settings
from arena.describe.solution import Solution
from arena.describe.workspace import Workspace
from arena.errors import ArenaError, HarnessError, UsageError
from arena.judge.job import plan
from arena.present import terminal, text
from arena.tools import starter, validation

_INNER = "outer-tool"  # the value of --under in the process that ncu or compute-sanitizer starts
_TOOL_FLAGS = {
    "ncu": ["--profile-from-start", "off"],
    "compute-sanitizer": ["--error-exitcode=1", "--report-api-errors=no"],
}


def new(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    if arguments.source and not arguments.language:
        folder = starter.copy(space, arguments.name, arguments.source, arguments.problem)
    elif arguments.problem and not arguments.source:
        folder = starter.create(space, arguments.name, arguments.problem, arguments.language or "torch")
    else:
        raise UsageError("give either --from SOLUTION, or --problem P with an optional --language")
    where = [] if arguments.workspace == "." else ["--workspace", arguments.workspace]
    problem = arguments.problem or space.solution(folder).problem
    command = shlex.join(["arena", "run", "--problem", str(problem), "--solution", arguments.name, *where])
    terminal.say(f"Wrote {folder}. Edit its run.py, then:\n  {command}")
    return 0, {"folder": str(folder)}


def validate(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    own = [name for name, file in space.definitions.items() if file.parent.parent == space.root]
    names = [arguments.problem] if arguments.problem else sorted(own or space.definitions)
    faults = []
    for job in [plan(space, name, **options(arguments)) for name in names]:
        found = validation.faults(job, arguments.device, arguments.quick, terminal.Progress())
        faults += [f"{job.problem.file}: {fault}" for fault in found]
        if not found:
            terminal.say(f"{job.problem.name} is valid: its reference passes, and zeros fail.")
    if faults:
        raise HarnessError("\n".join(faults))
    return 0, {"valid": names}


def profile(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    if len(arguments.solution) > 1 or len(arguments.workload) > 1:
        raise UsageError("profile takes one --solution and one --workload")
    space.problem(arguments.problem)
    (solution,) = space.solutions_for(arguments.problem, arguments.solution)
    workload, seed, input_set = _inputs_to_use(arguments, space, solution)
    job = plan(space, arguments.problem, workloads=[workload], seed=seed, settings=settings(arguments.set))
    if job.workloads[0].ranks > 1:
        raise UsageError(f"{arguments.workload[0]} needs several ranks, and profile runs one process")
    if arguments.under not in (None, "pdb", _INNER):
        return _hand_over(arguments, workload, job.seed, input_set), {}

    from arena.execute.device import Device
    from arena.tools import profiling

    device = Device(arguments.device)
    terminal.say(f"{solution.name} on {device.hardware}, seed {job.seed}, input set {input_set}", stderr=True)
    try:
        with device.reserved():
            work = profiling.prepare(job, solution, device, input_set)
            if arguments.under == "pdb":
                pdb.Pdb(skip=["arena.*"]).runcall(work)
            elif arguments.under:
                profiling.for_outer_tool(work, device)
            if arguments.under:
                return 0, {}
            found = profiling.measure(work, device)
    except (ArenaError, bdb.BdbQuit):
        raise
    except Exception as error:
        terminal.say(traceback.format_exc(), stderr=True)
        return 1, {"error": text.printable(repr(error))}
    rows = [
        [
            launch.name[:80],
            f"{launch.us:.2f}",
            *("-" if v is None else str(v) for v in list(asdict(launch).values())[2:]),
        ]
        for launch in found.launches
    ]
    terminal.table(["launch", "µs", "grid", "block", "registers", "shared bytes", "spill bytes"], rows)
    terminal.say(f"Host synchronisations: {', '.join(found.synchronisations) or 'none'}")
    terminal.say(f"Peak memory beyond the inputs: {found.peak_bytes:,} bytes")
    return 0, asdict(found)


def _inputs_to_use(arguments: Namespace, space: Workspace, solution: Solution) -> tuple[str, int | None, int]:
    """With no seed given, those of the newest stored result if that failed."""
    workload, seed, input_set = arguments.workload[0], arguments.seed, 0
    wanted = solution.source, workload, settings(arguments.set)
    records = store.read(space.results(arguments.results), arguments.problem) if seed is None else []
    newest = next((r for r in reversed(records) if (r.source, r.workload, r.settings) == wanted), None)
    if newest and newest.failed and newest.failure:
        seed, input_set = newest.seed, int(newest.failure.place.get("input_set", 0))
        if drawn := newest.failure.drawn:
            workload, seed = f"{workload}/{drawn.number}", drawn.seed
    return workload, seed, input_set if arguments.input_set is None else arguments.input_set


def _hand_over(arguments: Namespace, workload: str, seed: int, input_set: int) -> int:
    try:
        tool, *flags = shlex.split(arguments.under)
    except ValueError:
        raise UsageError(f"--under {arguments.under!r}: expected a command") from None
    if not shutil.which(tool):
        raise UsageError(f"--under: {tool} is not on the PATH")
    inner = {"problem": arguments.problem, "solution": arguments.solution[0], "workload": workload}
    inner |= {"seed": seed, "input-set": input_set, "workspace": arguments.workspace, "device": arguments.device}
    words = [f"--{flag}={value}" for flag, value in inner.items() if value is not None]
    words += [f"--set={pair}" for pair in arguments.set]
    command = [tool, *_TOOL_FLAGS.get(Path(tool).name, []), *flags, sys.executable, "-m", "arena", "profile", *words]
    # torch's allocator would hide a stray access inside one of its large blocks.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} if Path(tool).name == "compute-sanitizer" else {}
    output = sys.stderr if arguments.json else None
    return int(subprocess.call([*command, f"--under={_INNER}"], env=os.environ | uncached, stdout=output) != 0)
