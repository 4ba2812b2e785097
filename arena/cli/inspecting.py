"""leaderboard, stale, report, list, show and doctor. None of them runs a solution."""

import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from arena.boards import ranking
from arena.boards.ranking import Board
from arena.cli.common import Outcome
from arena.present import markdown, origins, statement, terminal, text
from arena.workspace.catalog import Workspace
from arena.workspace.problem import SECTIONS


def _boards(arguments: Namespace, problem: str) -> list[Board]:
    from arena.api import listings  # `list` must not wait for it

    return listings.leaderboard(problem, workspace=arguments.workspace, results=arguments.results)


def leaderboard(arguments: Namespace) -> Outcome:
    boards = _boards(arguments, arguments.problem)
    if not boards:
        terminal.say(f"No results are stored yet. `arena run --problem {arguments.problem}` makes some.")
    for board in [] if arguments.json else boards:
        terminal.board(board)
    results = [
        asdict(result)
        | {"rank": entry.rank, "score": entry.score, "stale": name in entry.stale}
        | {"changes": entry.changes if name in entry.stale else [], "below_floor": name in entry.below_floor}
        | {"earlier_method": name in entry.earlier_method}
        for board in boards
        for entry in board.entries
        for name, result in entry.results.items()
    ]
    return 0, {"results": results}


def stale(arguments: Namespace) -> Outcome:
    found, earlier = [], []
    for boards in Workspace(arguments.workspace).each(arguments.problem, partial(_boards, arguments)):
        for board, entry in [(own, each) for own in boards for each in own.entries + own.off_board]:
            heading = f"{text.title(board)}: {entry.solution}"
            where = {"problem": board.problem, "hardware": board.hardware, "settings": board.settings}
            if entry.stale:
                terminal.say(text.one_line(f"{heading}: {text.staleness(entry)}"))
                found.append(where | {"solution": entry.solution, "workloads": entry.stale, "changes": entry.changes})
            if entry.earlier_method:
                terminal.say(text.one_line(f"{heading}: {text.earlier_method(entry)}"))
                earlier.append(where | {"solution": entry.solution, "workloads": entry.earlier_method})
    if not found:
        terminal.say("No stored result is stale.")
    if found or earlier:
        terminal.say("`arena run --problem P --resume` judges them again.")
    return int(bool(found)), {"stale": found, "earlier_method": earlier}


def report(arguments: Namespace) -> Outcome:
    from arena.present.report import write

    space = Workspace(arguments.workspace)
    results = space.results(arguments.results)
    out = Path(arguments.out or results)
    repository = origins.repository(space.root, arguments.repository)
    boards = write(space, results, out, arguments.baseline, repository)
    if not repository.address:
        terminal.say(
            "The pages name no repository, since git knows none here; --repository URL gives one.", stderr=True
        )
    written = {"html": out / "index.html", "markdown": out / markdown.FILE, "csv": out / "results.csv"}
    terminal.say(f"Wrote {len(boards)} board{'s' * (len(boards) != 1)}: {', '.join(map(str, written.values()))}")
    return 0, {kind: str(path) for kind, path in written.items()}


def problems(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    listed: list[dict[str, Any]] = []
    for problem in space.each(arguments.problem, space.problem):
        groups: dict[str, list[str]] = {
            section: [name for name, w in problem.workloads.items() if w.section == section] for section in SECTIONS
        }
        solutions = [solution.name for solution in space.solutions_for(problem.name)]
        listed.append({"name": problem.name, "summary": problem.summary, **groups, "solutions": solutions})
        listed[-1]["grids"] = list(problem.grids)
    if not arguments.json:
        terminal.problems(listed)
    return 0, {"problems": listed}


def show(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    problem = space.problem(arguments.problem)
    facts = statement.data(problem, ranking.read(space, problem.name, *space.known_results(arguments.results)))
    if arguments.markdown:
        sys.stdout.write(statement.page(facts, whole=True))
    elif not arguments.json:
        terminal.markdown(statement.page(facts, whole=False))
    return 0, facts


def doctor(arguments: Namespace) -> Outcome:
    from arena.inspecting.doctor import examine

    found = examine(Workspace(arguments.workspace), arguments.device)
    terminal.say(", ".join(f"{name} {number or 'absent'}" for name, number in found["versions"].items()))
    terminal.say(f"Runs use {found['hardware']} ({found['device']}), with {found['free_bytes'] / 2**30:.1f} GiB free.")
    if found["device"] == "cpu":
        terminal.say("On a CPU, times are wall-clock ones and samplers make fewer draws.")
    if found["disturbance"]:
        terminal.say(f"Times would be noisy: {found['disturbance']}.")
    terminal.say(f"The sandbox does not work: {found['sandbox']}." if found["sandbox"] else "The sandbox works.")
    rows: dict[tuple[str, str], list[str]] = {}
    for skip in found["skipped"]:
        rows.setdefault((skip["problem"], skip["reason"]), []).append(skip["name"])
    terminal.say("Left out:" if rows else "Nothing is left out.")
    for (problem, reason), names in rows.items():
        terminal.say(f"  {problem}: {', '.join(names)}: {reason}")
    return 0, found
