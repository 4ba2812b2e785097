"""The `arena` command: arguments, exit codes and the choice between text and JSON."""

import argparse
import logging
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any, NoReturn

import msgspec

from arena import api
from arena.describe.problem import KINDS
from arena.describe.workspace import Workspace
from arena.errors import ArenaError, HarnessError, UsageError
from arena.present import terminal
from arena.present.text import printable
from arena.ranking import board_key


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="arena", description="Checks, times and ranks GPU kernels.", allow_abbrev=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, handler, summary in [
        ("run", _judge, "check, time and store, then print the leaderboard"),
        ("check", _judge, "only check; time and store nothing"),
        ("leaderboard", _leaderboard, "print the stored results; needs no GPU"),
        ("list", _list, "list the problems, with their workloads and solutions"),
    ]:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=handler)
        flag = command.add_argument
        flag("--problem", required=name != "list", metavar="P", help="a problem's name")
        if handler is _judge:
            flag("--solution", action="append", default=[], metavar="NAME_OR_PATH", help="repeatable; default: all")
            flag("--workload", action="append", default=[], metavar="NAME", help="repeatable; default: timed and check")
            flag("--extra", action="store_true", help="add the extra workloads")
            flag("--device", help="cpu, cuda or cuda:N; default: a card if there is one")
            flag("--seed", type=int, help="default: a fresh one, which is printed")
            seconds: dict[str, Any] = {"type": float, "metavar": "SECONDS"}
            flag("--timeout", default=api.TIMEOUT, help="for loading, and each workload (%(default)g)", **seconds)
            flag("--compile-timeout", default=api.COMPILE_TIMEOUT, help="for each first call (%(default)g)", **seconds)
            flag("--set", action="append", default=[], metavar="AXIS=VALUE", help="override an axis in every workload")
            flag("--strict", action="store_true", help="count a skip as a failure")
        if name in ("run", "leaderboard"):
            flag("--results", metavar="DIR", help="default: results/ in the workspace")
        flag("--workspace", default=".", metavar="DIR", help="holds your definitions/, reference/ and solutions/")
        flag("--json", action="store_true", help="print one JSON object, and nothing else on stdout")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    log = logging.getLogger("arena")
    log.handlers, log.propagate = [terminal.LogHandler()], False
    log.setLevel(logging.INFO)
    try:
        arguments = _parser().parse_args(argv)
        return arguments.handler(arguments)
    except KeyboardInterrupt:
        message, code = "interrupted", 130
    except BrokenPipeError:
        return 1
    except ArenaError as error:
        message, code = str(error), error.exit_code
    except Exception as error:
        traceback.print_exc()
        message, code = f"a fault of the arena itself: {error!r}", HarnessError.exit_code
    terminal.say(f"arena: {message}", stderr=True)
    if "--json" in argv:
        _print_json(error=printable(message), results=[])
    return code


def _print_json(**fields: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(fields) + b"\n")


def _settings(pairs: list[str]) -> dict[str, int]:
    settings: dict[str, int] = {}
    for pair in pairs:
        axis, _, value = pair.partition("=")
        try:
            number = int(value)
        except ValueError:
            raise UsageError(f"--set {pair}: expected AXIS=VALUE with a whole number") from None
        if settings.setdefault(axis.strip(), number) != number:
            raise UsageError(f"--set {axis}: given twice, with different values")
    return settings


def _judge(arguments: argparse.Namespace) -> int:
    selection = api.Selection(
        solutions=arguments.solution,
        workloads=arguments.workload,
        extra=arguments.extra,
        device=arguments.device,
        seed=arguments.seed,
        timeout=arguments.timeout,
        compile_timeout=arguments.compile_timeout,
        settings=_settings(arguments.set),
        on_result=terminal.Progress(),
    )
    boards = []
    with redirect_stdout(sys.stderr):  # a reference may print
        if arguments.command == "check":
            results = api.check(arguments.problem, workspace=arguments.workspace, **selection)
        else:
            where = {"workspace": arguments.workspace, "results": arguments.results}
            results = api.run(arguments.problem, **where, **selection)
            keys = {board_key(result) for result in results}
            boards = [board for board in api.leaderboard(arguments.problem, **where) if board_key(board) in keys]
    if arguments.json:
        _print_json(results=results)
    else:
        terminal.summary(results)
        for board in boards:
            terminal.board(board)
    failed = any(result.failed or (arguments.strict and result.status == "skipped") for result in results)
    return int(failed or not any(result.status == "passed" for result in results))


def _leaderboard(arguments: argparse.Namespace) -> int:
    boards = api.leaderboard(arguments.problem, workspace=arguments.workspace, results=arguments.results)
    if arguments.json:
        entries = [entry for board in boards for entry in board.entries]
        results = [
            msgspec.structs.asdict(result) | {"rank": entry.rank, "score": entry.score, "stale": name in entry.stale}
            for entry in entries
            for name, result in entry.results.items()
        ]
        _print_json(results=results)
    elif not boards:
        terminal.say(f"No results are stored yet. `arena run --problem {arguments.problem}` makes some.")
    else:
        for board in boards:
            terminal.board(board)
    return 0


def _list(arguments: argparse.Namespace) -> int:
    space = Workspace(arguments.workspace)
    listed: list[dict[str, Any]] = []
    for problem in map(space.problem, [arguments.problem] if arguments.problem else sorted(space.definitions)):
        groups: dict[str, Any] = {
            kind: [name for name, w in problem.workloads.items() if w.kind == kind] for kind in KINDS
        }
        solutions = [solution.name for solution in space.solutions_for(problem.name)]
        listed.append({"name": problem.name, "summary": problem.summary, **groups, "solutions": solutions})
    if arguments.json:
        _print_json(problems=listed)
    else:
        terminal.problems(listed)
    return 0
