"""One append-only JSON Lines file for each run. It needs no lock and survives a kill."""

import codecs
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from arena.boards.migration import Migration
from arena.outcomes import result
from arena.outcomes.errors import UsageError, warn_once
from arena.outcomes.result import Result, parse_date
from arena.workspace.catalog import Workspace
from arena.workspace.files import replace

MOST_NAMED_LINES = 10  # of one file


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:100]


def require_writable(results: Path) -> None:
    """That should show before the work, not after it."""
    nearest = next(folder for folder in (results, *results.absolute().parents) if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"{results}: cannot store results, since {nearest} is no folder that can be written")


class RunFile:
    def __init__(self, results: Path, hardware: str, problem: str) -> None:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.jsonl"
        self.path = results / slug(hardware) / problem / name

    def add(self, record: Result) -> None:
        line = line_of(record)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(line)
        except OSError as error:
            raise UsageError(f"{self.path.parent}: cannot store results: {error.strerror}") from None


def line_of(record: Result) -> bytes:
    return result.encode(msgspec.structs.replace(record, log="")) + b"\n"


def read(space: Workspace, problem: str, *folders: Path, on_damage: Callable[[str], None] = warn_once) -> list[Result]:
    """Every readable record of a problem, in today's terms, oldest first. The others are named and passed over."""
    migration, now = Migration(space, problem), datetime.now(UTC)
    records = [
        migration.upgraded(record, file)
        for file in _run_files(folders, problem)
        for record in _read_file(file, problem, on_damage)
    ]
    return sorted(records, key=lambda record: _record_order(record, now))


def not_before(records: Iterable[Result]) -> str | None:
    """For a new run, if a wrong clock has dated a stored record later than now: a date that sorts after them all."""
    latest = max(map(_sorts_at, records), default=None)
    if latest is None or latest < datetime.now(UTC):
        return None
    return (latest + timedelta(microseconds=1)).isoformat(timespec="microseconds")


def remove(results: Path, problem: str, source: str) -> None:
    """Every record of one solution. Other lines stay as they are, readable or not."""

    def is_its_own(line: bytes) -> bool:
        with suppress(ValueError):
            return result.decode(line).source == source
        return False

    for file in _run_files([results], problem):
        lines = _lines(file, warn_once)
        kept = [line for line in lines if not is_its_own(line)]
        if kept != lines and any(map(bytes.strip, kept)):
            replace(file, b"\n".join(kept))
        elif kept != lines:
            file.unlink()


def problems_in(results: Path) -> set[str]:
    return {file.parent.name for file in results.glob("*/*/*.jsonl")}


def _record_order(record: Result, now: datetime) -> tuple[bool, datetime, datetime]:
    """A pass from the future has no believable date, so it hides nothing."""
    created = parse_date(record.created)
    return record.failed or created <= now, _sorts_at(record), created


def _sorts_at(record: Result) -> datetime:
    return max(parse_date(record.created), parse_date(record.not_before or record.created))


def _run_files(folders: Iterable[Path], problem: str) -> list[Path]:
    hardwares = [hardware for folder in folders for hardware in folder.glob("*/")]
    return sorted(file for hardware in hardwares for file in (hardware / problem).glob("*.jsonl"))


def _lines(file: Path, on_damage: Callable[[str], None]) -> list[bytes]:
    try:
        if file.is_file():  # a pipe would block
            return file.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
        on_damage(f"{file}: passed over, since it is no regular file")
    except OSError as error:
        on_damage(f"{file}: passed over: {error.strerror}")
    return []


def _read_file(file: Path, problem: str, on_damage: Callable[[str], None]) -> Iterator[Result]:
    bad: list[tuple[int, str]] = []
    for number, line in enumerate(_lines(file, on_damage), 1):
        try:
            if line.strip():
                if (record := result.decode(line)).problem != problem:
                    raise ValueError(f"it is a result of {record.problem[:80]!r}")
                yield record
        except ValueError as error:
            bad.append((number, str(error)))
    for number, cause in bad[:MOST_NAMED_LINES]:
        on_damage(f"{file}, line {number}: passed over: {cause}")
    if more := len(bad[MOST_NAMED_LINES:]):
        on_damage(f"{file}: {more} more lines are passed over")
