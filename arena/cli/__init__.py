"""The `arena` command: arguments, exit codes and the choice between text and JSON."""

import io
import json
import logging
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module

import msgspec

from arena.cli.arguments import parser
from arena.outcomes.errors import ArenaError, HarnessError, warned
from arena.present import terminal
from arena.present.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack µ, or an author's letters
    log = logging.getLogger("arena")
    log.handlers, log.propagate = [terminal.LogHandler()], False
    log.setLevel(logging.INFO)
    warned.clear()
    try:
        arguments = parser().parse_args(argv)
        # Each command prints for people and returns its data. With --json, only the data reaches stdout.
        with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
            module, function = arguments.handler.split(".")  # imported only now, so that the rest costs no time
            code, data = getattr(import_module(f"arena.cli.{module}"), function)(arguments)
        if arguments.json:
            _print_json(data)
        return code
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
        _print_json({"error": printable(message), "results": []})
    return code


def _print_json(data: object) -> None:
    try:
        encoded = msgspec.json.encode(data)
    except UnicodeError:  # a path that is not UTF-8
        encoded = json.dumps(msgspec.to_builtins(data)).encode()
    sys.stdout.buffer.write(encoded + b"\n")
    sys.stdout.flush()
