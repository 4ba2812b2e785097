"""import and export."""

from argparse import Namespace
from pathlib import Path

from msgspec.structs import asdict

from arena.cli.common import Outcome
from arena.judge.job import require_valid
from arena.present import terminal
from arena.present.text import one_line, some
from arena.workspace.catalog import Workspace


def import_set(arguments: Namespace) -> Outcome:
    from arena.exchange.importing import import_path

    require_valid(0, arguments.timeout, arguments.timeout)
    space = Workspace(arguments.workspace)
    done = import_path(Path(arguments.path), space, arguments.timeout, arguments.sandbox, arguments.dtype)
    for kind, names in ("problem", done.problems), ("solution", done.solutions):
        for name in names:
            terminal.say(f"imported {kind} {name}")
    for item in done.left_out:
        terminal.say(one_line(f"left out {item.source}: {item.reason}"))
    for note, names in done.notes.items():
        terminal.say(f"note on {some(names)}: {note}")
    if arguments.sandbox and done.problems:
        terminal.say(
            "A verdict runs a problem's reference with your rights, even with --sandbox. Read reference/ first."
        )
    return int(not (done.problems or done.solutions)), asdict(done)


def export_set(arguments: Namespace) -> Outcome:
    from arena.exchange.exporting import export

    space = Workspace(arguments.workspace)
    written, notes = export(space, arguments.problem, space.results(arguments.results), Path(arguments.out))
    for note in notes:
        terminal.say(one_line(note))
    terminal.say(f"Wrote {len(written)} files under {arguments.out}.")
    return 0, {"files": written, "notes": notes}
