"""run, check and compare."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from arena import api, files
from arena.cli.common import Outcome, options
from arena.describe.workspace import Workspace
from arena.dispatch.local import opened
from arena.errors import UsageError
from arena.judge.job import plan
from arena.present import junit, markdown, terminal, text
from arena.ranking import board_key
from arena.result import Result
from arena.tools import comparison
from arena.tools.comparison import Change


def _problems(arguments: Namespace, space: Workspace) -> list[str]:
    if arguments.all == bool(arguments.problem):
        raise UsageError("give either --problem P or --all")
    return sorted(space.definitions) if arguments.all else [arguments.problem]


def run(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    entrants: dict[str, list[Any]] = {name: [] for name in _problems(arguments, space)}
    for wanted in arguments.solution:
        problem = arguments.problem or space.solution(wanted).problem
        if problem not in entrants:
            raise UsageError(f"{wanted}: with --all, its solution.yaml must name a known problem")
        entrants[problem].append(wanted)
    entrants = {name: own for name, own in entrants.items() if own or not arguments.solution}
    for name in entrants:
        plan(space, name, **options(arguments))  # a mistake should show before any work

    results: list[Result] = []
    for name, solutions in entrants.items():
        selection = api.Selection(
            **options(arguments),
            solutions=solutions,
            device=arguments.device,
            quick=arguments.quick,
            ray=arguments.ray,
            on_result=terminal.Progress(),
        )
        if arguments.command == "check":
            found = api.check(name, workspace=space.root, results=arguments.results, **selection)
        else:
            found = api.run(name, workspace=space.root, results=arguments.results, resume=arguments.resume, **selection)
        terminal.summary(found)
        if arguments.command == "run" and found and not arguments.quick:
            _refresh_boards(space, found, arguments.results)
        results += found
    if arguments.junit:
        files.replace(Path(arguments.junit), junit.document(junit.of_result(r, arguments.strict) for r in results))
    failed = any(result.failed or (arguments.strict and result.status == "skipped") for result in results)
    return int(failed or not any(result.status == "passed" for result in results)), {"results": results}


def _refresh_boards(space: Workspace, found: list[Result], results: str | None) -> None:
    keys = {board_key(result) for result in found}
    for board in api.leaderboard(found[0].problem, workspace=space.root, results=results):
        if board_key(board) in keys:
            terminal.board(board)
            file = markdown.write(board, space.results(results))
            terminal.say(f"This board is in {file}. `arena report` adds plots, HTML and CSV.")


def compare(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    names, sides = _problems(arguments, space), (arguments.old, arguments.new)
    stored = [side not in space.folders and Path(side).is_dir() and not Path(side, "run.py").exists() for side in sides]
    if all(stored):
        for name in names:
            space.problem(name)
        old, new = map(Path, sides)
        changes = [change for name in names for change in comparison.of_folders(old, new, name, arguments.workload)]
    elif any(stored) or arguments.all:
        raise UsageError(f"{' and '.join(sides)}: expected two results folders, or two solutions of one --problem")
    else:
        job = plan(space, arguments.problem, **options(arguments))
        solutions = [space.solutions_for(arguments.problem, [side])[0] for side in sides]
        with opened(job, arguments.device) as verdict:
            changes = comparison.of_solutions(verdict, job, *solutions)
    if all(change.verdict == "unmatched" for change in changes):
        reasons = "".join(f"; {change.workload}: {change.reason}" for change in changes[:3])
        raise UsageError(f"{arguments.old} and {arguments.new} have no result in common{reasons}")

    headings = ["problem", "hardware", "solution", "workload", "old µs", "new µs", "change", "95% interval", "verdict"]
    terminal.table(headings, map(_row, changes), left=(0, 1, 2, 3, 8))
    failures = [change for change in changes if change.fails(arguments.fail_slower)]
    terminal.say(f"{len(failures)} of {len(changes)} are new failures or over {arguments.fail_slower:.1%} slower.")
    if arguments.junit:
        files.replace(Path(arguments.junit), junit.document(_case(change, change in failures) for change in changes))
    return int(bool(failures)), {"changes": changes}


def _row(change: Change) -> list[str]:
    figures = ["-"] * 4
    if change.old_us and change.new_us and change.interval:
        figures = [*map(text.microseconds, (change.old_us, change.new_us)), f"{change.change:+.1%}"]
        figures.append("{:+.1%} to {:+.1%}".format(*change.interval))
    verdict = f"{change.verdict} ({change.reason})" if change.reason else change.verdict
    return [change.problem, change.hardware, change.solution, change.workload, *figures, verdict]


def _case(change: Change, fails: bool) -> junit.Case:
    case = junit.Case(change.problem, change.solution, change.workload, None, " ".join(_row(change)[6:]).lstrip("- "))
    return case._replace(outcome="failure" if fails else "skipped" if change.verdict == "unmatched" else None)
