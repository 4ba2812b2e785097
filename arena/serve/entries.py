"""Submitted entries lie under entries/PROBLEM/OWNER/NAME, where no plain `arena run` takes them up."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from arena import files, store
from arena.errors import UsageError, unknown
from arena.result import Result
from arena.serve.database import Database, Submission


def path_of(submission: Submission) -> str:
    return f"./entries/{submission.problem}/{submission.owner}/{submission.name}"


def unpack(folder: Path, contents: Mapping[str, bytes]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    files.create(folder, contents)


def publish(
    workspace: Path, results: Path, submission: Submission, contents: Mapping[str, bytes], found: Sequence[Result]
) -> None:
    """Doing it again changes nothing, so a server may die in the middle."""
    unpack(workspace / path_of(submission), contents)
    name = f"{store.moment(found[0]):%Y%m%dT%H%M%SZ}-{submission.id}.jsonl"
    file = results / store.slug(found[0].hardware) / submission.problem / name
    files.replace(file, b"".join(map(store.line_of, found)))


def remove(workspace: Path, results: Path, problem: str, wanted: str) -> str:
    """With its results, and its submissions that wait. The owner may be left out if the name is one entry's alone."""
    database, prefix = Database(workspace), f"./entries/{problem}/"
    waiting = [submission for submission in database.unfinished() if submission.problem == problem]
    known = {f"./{folder.relative_to(workspace)}" for folder in workspace.glob("entries/*/*/*")}
    names = [path.removeprefix(prefix) for path in known | set(map(path_of, waiting)) if path.startswith(prefix)]
    matching = sorted(name for name in names if wanted in (name, name.partition("/")[2], prefix + name))
    if len(matching) != 1:
        raise UsageError(f"{wanted}: could be {' or '.join(matching)}" if matching else unknown("entry", wanted, names))
    path = prefix + matching[0]
    for submission in waiting:
        if path_of(submission) == path:
            database.finish(submission, "The server's owner has removed this entry.", 1)
    store.remove(results, problem, path)
    shutil.rmtree(workspace / path, ignore_errors=True)
    return matching[0]
