"""new, validate and profile: the commands for someone who is writing a solution or a problem."""

import shlex
from argparse import Namespace
from pathlib import Path

import msgspec

from arena.authoring import starter, validation
from arena.cli.common import Outcome, options, settings
from arena.inspecting import profiling
from arena.judge.job import plan
from arena.outcomes.errors import HarnessError, UsageError
from arena.present import terminal, text
from arena.workspace.catalog import Workspace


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
            terminal.say(f"{job.problem.name} is valid: its reference passes, and zeros, constants and copies fail.")
    if faults:
        raise HarnessError("\n".join(faults))
    return 0, {"valid": names}


def profile(arguments: Namespace) -> Outcome:
    if arguments.script and not (arguments.problem or arguments.solution or arguments.workload):
        return _profile_script(Path(arguments.script[0]), arguments.script[1:])
    if arguments.script or not arguments.problem or len(arguments.solution) != 1 or len(arguments.workload) != 1:
        raise UsageError("profile takes either a script, or --problem with one --solution and one --workload")
    flags = "workspace", "results", "device", "seed", "input_set", "under"
    named = {flag: getattr(arguments, flag) for flag in flags}
    named["settings"] = settings(arguments.set)
    found = profiling.profile(arguments.problem, arguments.solution[0], arguments.workload[0], **named)
    if found.log or found.error:
        terminal.say(found.log + found.error, stderr=True)
    if found.error or arguments.under:
        return int(bool(found.error)), {"error": text.printable(found.error)} if found.error else {}
    terminal.profile(found)
    return 0, msgspec.to_builtins(found)


def _profile_script(script: Path, words: list[str]) -> Outcome:
    from arena.models.stopwatch import profile_script

    costs, error = profile_script(script, words)
    if costs:
        terminal.modules(costs)
    if error or not costs:
        terminal.say(f"{script}: {error or 'it called no torch.nn.Module outside torch.compile'}", stderr=True)
    return int(bool(error) or not costs), {"modules": costs}
