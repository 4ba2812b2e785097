"""run, check and compare."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from arena.api import runs
from arena.cli.common import Outcome, options
from arena.inspecting import comparison
from arena.outcomes.errors import ArenaError, UsageError
from arena.outcomes.result import Result
from arena.present import junit, standings, terminal
from arena.workspace import files
from arena.workspace.catalog import Workspace


def _require_problem(arguments: Namespace) -> None:
    if arguments.all == bool(arguments.problem):
        raise UsageError("give either --problem P or --all")


def _entrants(arguments: Namespace, space: Workspace) -> dict[str, list[str]]:
    """For each problem, the solutions that were asked for; none means all."""
    _require_problem(arguments)
    entrants: dict[str, list[str]] = {name: [] for name in sorted(space.definitions)}
    entrants = entrants if arguments.all else {arguments.problem: []}
    for wanted in arguments.solution:
        problem = arguments.problem or space.solution(wanted).problem
        if problem not in entrants:
            raise UsageError(f"{wanted}: with --all, its solution.yaml must name a known problem")
        entrants[problem].append(wanted)
    return {name: own for name, own in entrants.items() if own or not arguments.solution}


def run(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    entrants = _entrants(arguments, space)
    loadable = [problem.name for problem in space.each(arguments.problem, space.problem)]
    for name in entrants.keys() & loadable:
        runs.jobs(space, name, arguments.grid, **options(arguments))  # a mistake should show before any work

    results: list[Result] = []
    errors: list[ArenaError] = []
    for name, solutions in entrants.items():
        try:
            results += _run_problem(arguments, space, name, solutions)
        except ArenaError as error:  # it harms only its own problem
            errors.append(error)
    if arguments.junit and (results or not errors):
        cases = [*(junit.of_result(result, arguments.strict) for result in results), *map(junit.of_error, errors)]
        files.replace(Path(arguments.junit), junit.document(cases))
    if errors:
        message = "\n".join(map(str, errors))
        terminal.say(f"arena: {message}", stderr=True)
        return max(error.exit_code for error in errors), {"error": message, "results": results}
    failed = any(result.failed or (arguments.strict and result.status == "skipped") for result in results)
    return int(failed or not any(result.status == "passed" for result in results)), {"results": results}


def _run_problem(arguments: Namespace, space: Workspace, name: str, solutions: list[str]) -> list[Result]:
    chosen: dict[str, Any] = {flag: getattr(arguments, flag) for flag in ("results", "device", "quick", "ray", "grid")}
    chosen |= {**options(arguments), "workspace": space.root, "solutions": solutions, "on_result": terminal.Progress()}
    if arguments.command == "check":
        terminal.summary(found := runs.check(name, **chosen))
        return found
    terminal.summary(found := runs.run(name, resume=arguments.resume, **chosen))
    if found and not arguments.quick:
        standings.after_run(space, space.results(arguments.results), found)
    return found


def compare(arguments: Namespace) -> Outcome:
    _require_problem(arguments)
    named = {flag: getattr(arguments, flag) for flag in ("problem", "fail_slower", "workspace", "device")}
    found = comparison.compare(arguments.old, arguments.new, **named, **options(arguments))
    if arguments.junit:
        files.replace(Path(arguments.junit), junit.document(junit.of_changes(found)))
    terminal.comparison(found, arguments.fail_slower)
    return int(not found.passed), {"changes": found.changes}
