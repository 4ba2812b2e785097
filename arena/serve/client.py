"""Sends a solution to a kernel arena, and waits for its verdict. It needs only Python 3.8 or later.

ARENA_TOKEN=... python3 submit.py FOLDER --problem P --to URL
"""

from __future__ import annotations

import argparse
import base64
import json
import os
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 120  # for a server that has gone away


class Refused(Exception):
    exit_code = 2


class Unreachable(Refused):
    exit_code = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", nargs="?", help="with a run.py; or one .py file")
    parser.add_argument("--problem", metavar="P", help="a problem's name")
    parser.add_argument("--to", metavar="URL", required=True, help="the server; ARENA_TOKEN holds your token")
    parser.add_argument("--name", help="of your entry; default: the folder's, or that of a file other than run.py")
    parser.add_argument("--check", action="store_true", help="only check; time, store and publish nothing")
    parser.add_argument("--id", help="send nothing, and follow this earlier submission")
    parser.add_argument("--list", action="store_true", help="list your submissions")
    parser.add_argument("--cancel", metavar="ID", help="end one that waits or runs")
    parser.add_argument("--withdraw", metavar="ID", help="take one off the board, with its source and results")


def submit(arguments: argparse.Namespace) -> tuple[int, dict[str, Any]]:
    """The exit code, and the submission as the server last told it."""
    wishes = arguments.folder and arguments.problem, arguments.id, arguments.list, arguments.cancel, arguments.withdraw
    if sum(map(bool, wishes)) != 1:
        raise Refused("give either FOLDER and --problem P, or one of --id, --list, --cancel and --withdraw")
    server = Server(arguments.to, os.environ.get("ARENA_TOKEN", "").strip())
    try:
        limits = server.ask("limits")
    except Unreachable as error:
        raise Refused(str(error)) from None
    if arguments.list:
        listed = server.ask("submissions")
        for own in listed:
            kind = "private check" if own["check"] else "on the board" if own["published"] else "for the board"
            say(f"{own['id']}  {own['problem']}  {own['name']}  ({kind})  {own['verdict'] or own['state']}")
        return 0, {"submissions": listed}
    for action in "cancel", "withdraw":
        if getattr(arguments, action):
            found = server.ask(f"submissions/{getattr(arguments, action)}/{action}", {})
            say(found["verdict"])
            return 0, found
    identifier = arguments.id
    if not identifier:
        folder = Path(os.path.abspath(arguments.folder))
        upload = {"problem": arguments.problem, "check": arguments.check, "binary_files": read(folder, limits)}
        upload["name"] = arguments.name or default_name(folder)
        upload["request_id"] = os.urandom(16).hex()  # so that sending it again adds nothing
        identifier = server.ask_patiently("submissions", upload)["id"]
        say(f"Accepted. If this is cut off, follow it with --id {identifier}")
    try:
        found = follow(server, identifier)
    except Unreachable as error:
        raise Unreachable(f"{error}; ask again with --id {identifier}") from None
    tell_verdict(found, arguments.folder)
    return found["exit_code"], found


def default_name(path: Path) -> str:
    """Every solution has a run.py, so that file goes by its folder's name."""
    if path.name == "run.py":
        return path.parent.name
    return path.stem if path.is_file() else path.name


class Server:
    def __init__(self, url: str, token: str) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise Refused(f"--to {url}: expected an address that starts with https:// or http://")
        if not (token and token.isascii() and token.isprintable()):
            raise Refused("set ARENA_TOKEN to the token that the server's owner gave you")
        self.url, self.token = url.rstrip("/"), token

    def ask(self, path: str, body: Any = None) -> Any:
        from http.client import HTTPException, InvalidURL
        from urllib import error, parse, request

        data = None if body is None else json.dumps(body).encode()
        try:
            question = request.Request(
                f"{self.url}/api/{parse.quote(path)}", data, {"Content-Type": "application/json"}
            )
            question.add_unredirected_header("Authorization", f"Bearer {self.token}")
            with request.urlopen(question, timeout=60) as answer:
                return json.load(answer)
        except error.HTTPError as refusal:
            try:
                reason = json.load(refusal)["detail"]
            except (ValueError, KeyError, TypeError, OSError):
                reason = f"{refusal.code} {refusal.reason}"
            raise (Refused if refusal.code < 500 else Unreachable)(f"{self.url}: {reason}") from None
        except (ValueError, InvalidURL):
            raise Refused(f"{self.url}: no arena answers there") from None
        except (OSError, HTTPException) as cause:
            raise Unreachable(f"{self.url} cannot be reached: {getattr(cause, 'reason', cause)}") from None

    def ask_patiently(self, path: str, body: Any = None) -> Any:
        for _ in range(PATIENCE_SECONDS):
            try:
                return self.ask(path, body)
            except Unreachable:
                time.sleep(1)
        return self.ask(path, body)


def read(folder: Path, limits: dict[str, int]) -> dict[str, str]:
    """Hidden files and bytecode stay behind."""
    files = {"run.py": folder} if folder.is_file() else {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for path in (Path(parent, name) for name in folders + names if not name.startswith(".")):
            if path.is_symlink():
                raise Refused(f"{path} is a link; put a copy in its place")
            if path.is_file():
                files[path.relative_to(folder).as_posix()] = path
        if len(files) > limits["files"]:
            raise Refused(f"{folder} is past the server's limit of {limits['files']} files")
    if "run.py" not in files:
        raise Refused(f"{folder}: expected a folder with a run.py, or one .py file")
    try:
        if sum(path.stat().st_size for path in files.values()) > limits["upload_mib"] << 20:
            raise Refused(f"{folder} is past the server's limit of {limits['upload_mib']} MiB in size")
        return {name: base64.b64encode(path.read_bytes()).decode() for name, path in files.items()}
    except OSError as error:
        raise Refused(f"{error.filename}: {error.strerror}") from None


def follow(server: Server, identifier: str) -> dict[str, Any]:
    place, told = None, set()
    while True:
        found = server.ask_patiently(f"submissions/{identifier}")
        if found["place"] and found["place"] != place:
            say(f"Place {found['place']} in the queue")
        place = found["place"]
        for result in (result for result in found["results"] if result["created"] not in told):
            told.add(result["created"])
            latency = f"{result['latency_us']:.2f} µs " if result["latency_us"] else ""
            say(f"  {result['workload']:22} {result['status']:9} {latency}{result['reason']}")
        if found["exit_code"] is not None:
            return found
        time.sleep(min(0.25 * (1 + (place or 0)), 2))


def tell_verdict(found: dict[str, Any], folder: str | None) -> None:
    printed = "".join(dict.fromkeys(result["log"] for result in found["results"]))
    failed = next((result for result in found["results"] if result["status"] not in ("passed", "skipped")), None)
    if failed:
        failure = failed["failure"]
        printed = failure["traceback"] + failure["log"]
    for line in printed.splitlines():
        say(f"    | {line}")
    if failed and folder:
        say(f"With the arena installed, this repeats it: {failure['command'].replace(failed['path'], folder)}")
    say(found["verdict"])


def say(message: str, stream: Any = None) -> None:
    """A terminal would obey control characters."""
    stream = stream or sys.stdout
    shown = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in message)
    encoding = stream.encoding or "utf-8"
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object, and nothing else on stdout")
    arguments = parser.parse_args()
    try:
        with redirect_stdout(sys.stderr if arguments.json else sys.stdout):
            code, found = submit(arguments)
    except Refused as error:
        say(f"submit: {error}", sys.stderr)
        code, found = error.exit_code, {"error": str(error), "results": []}
    except KeyboardInterrupt:
        return 130
    if arguments.json:
        print(json.dumps(found))
    return code


if __name__ == "__main__":
    sys.exit(main())
