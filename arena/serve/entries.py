"""Submitted entries lie under entries/PROBLEM/OWNER/NAME, where no plain `arena run` takes them up."""

import glob
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import filelock

from arena.boards import store
from arena.outcomes.errors import UsageError, unknown
from arena.outcomes.result import UPLOADS, Result, parse_date
from arena.serve.database import Database, Submission
from arena.workspace import files


def path_of(submission: Submission) -> str:
    return f"{UPLOADS}{submission.problem}/{submission.owner}/{submission.name}"


def held_still(database: Database) -> filelock.BaseFileLock:
    """Held while an entry changes and while the site is made, so that no page pairs two versions of one."""
    return filelock.FileLock(database.folder / "entries.lock")


def unpack(folder: Path, contents: Mapping[str, bytes]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    files.create(folder, contents)


def publish(
    workspace: Path, results: Path, submission: Submission, contents: Mapping[str, bytes], found: Sequence[Result]
) -> None:
    """The entry changes whole or not at all. Doing it again changes nothing, so a server may die in the middle.

    A record counts only beside the files that it names. So the records go first, and the swap of the folder decides.
    """
    folder = workspace / path_of(submission)
    draft = folder.with_name(f".{submission.id}")
    name = f"{parse_date(found[0].created):%Y%m%dT%H%M%SZ}-{submission.id}.jsonl"
    records = results / store.slug(found[0].hardware) / submission.problem / name
    is_replacement, is_resumed = folder.exists(), records.exists()
    try:
        unpack(draft, contents)
        if not is_replacement:  # records without any folder would stand on the board
            files.swap_in(draft, folder)
        files.replace(records, b"".join(map(store.line_of, found)))
        if is_replacement:
            files.swap_in(draft, folder)
    except UsageError:
        if records.exists() and not is_resumed:
            records.unlink()
        if not is_replacement:
            shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def published(workspace: Path, results: Path, submissions: Sequence[Submission]) -> set[str]:
    """The ids of those that are the present version of an entry."""
    files_of = (
        file
        for problem in {own.problem for own in submissions}
        for file in results.glob(f"*/{glob.escape(problem)}/*.jsonl")
    )
    stored = {file.stem.rpartition("-")[2] for file in files_of if file.exists() and file.stat().st_size}
    newest = {path_of(own): own.id for own in submissions if own.id in stored and own.state == "done"}
    return {identifier for path, identifier in newest.items() if (workspace / path).exists()}


def remove(
    workspace: Path, results: Path, problem: str, wanted: str, why: str = "The server's owner removed it."
) -> str:
    """With its results, and its submissions that wait. The owner may be left out if the name is one entry's alone."""
    database, prefix = Database(workspace), f"{UPLOADS}{problem}/"
    waiting = [submission for submission in database.unfinished() if submission.problem == problem]
    known = {f"./{folder.relative_to(workspace)}" for folder in workspace.glob("entries/*/*/[!.]*")}
    names = [path.removeprefix(prefix) for path in known | set(map(path_of, waiting)) if path.startswith(prefix)]
    matching = sorted(name for name in names if wanted in (name, name.partition("/")[2], prefix + name))
    if len(matching) != 1:
        raise UsageError(f"{wanted}: could be {' or '.join(matching)}" if matching else unknown("entry", wanted, names))
    path = prefix + matching[0]
    versions = [own for own in database.of_owner(matching[0].partition("/")[0]) if path_of(own) == path and own.timed]
    shown = published(workspace, results, versions)
    for submission in versions:
        if submission.state != "done" or submission.id in shown:
            database.note_removal(submission, why)
    with held_still(database):
        store.remove(results, problem, path)
        shutil.rmtree(workspace / path, ignore_errors=True)
    return matching[0]
