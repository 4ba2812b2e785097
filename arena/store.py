"""One append-only JSON Lines file for each run. It needs no lock and survives a kill."""

import codecs
import logging
import os
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from arena.errors import UsageError
from arena.files import replace
from arena.result import FORMAT, Result

log = logging.getLogger("arena")


class _Version(msgspec.Struct):
    format: int


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


def require_writable(results: Path) -> None:
    """That should show before the work, not after it."""
    nearest = next(folder for folder in (results, *results.absolute().parents) if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UsageError(f"{results}: cannot store results, since {nearest} is no folder that can be written")


class RunFile:
    def __init__(self, results: Path, hardware: str, problem: str) -> None:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.jsonl"
        self.path = results / slug(hardware) / problem / name

    def add(self, result: Result) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(line_of(result))
        except OSError as error:
            raise UsageError(f"{self.path.parent}: cannot store results: {error.strerror}") from None


def remove(results: Path, problem: str, source: str) -> None:
    """Every record of one solution."""
    for file in [file for hardware in results.glob("*/") for file in (hardware / problem).glob("*.jsonl")]:
        records = _read_file(file)
        kept = [record for record in records if record.source != source]
        if not kept:
            file.unlink()
        elif kept != records:
            replace(file, b"".join(map(line_of, kept)))


def problems_in(results: Path) -> set[str]:
    return {file.parent.name for file in results.glob("*/*/*.jsonl")}


def read(results: Path, problem: str) -> list[Result]:
    """Every record of a problem, oldest first."""
    return read_all([results], problem)


def read_all(folders: Iterable[Path], problem: str) -> list[Result]:
    hardwares = [hardware for folder in folders for hardware in folder.glob("*/")]
    files = sorted(file for hardware in hardwares for file in (hardware / problem).glob("*.jsonl"))
    return sorted((record for file in files for record in _read_file(file)), key=moment)


def moment(record: Result) -> datetime:
    try:
        found = datetime.fromisoformat(record.created)
        return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise msgspec.ValidationError(f"`created` is {record.created!r}, which is no date") from None


def line_of(result: Result) -> bytes:
    return msgspec.json.encode(msgspec.structs.replace(result, log="")) + b"\n"


def _read_file(file: Path) -> list[Result]:
    try:
        lines = file.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
    records = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            version = msgspec.json.decode(line, type=_Version).format
            if version != FORMAT:
                raise UsageError(f"{file}, line {number}: format {version} needs a newer kernel-arena")
            records.append(record := msgspec.json.decode(line, type=Result))
            moment(record)
        except (msgspec.DecodeError, UnicodeError) as error:
            if not _is_torn(line, lines[number:], error):
                raise UsageError(f"{file}, line {number}: not a result: {error}") from None
            log.warning("%s, line %d: passed over, since it was cut short", file, number)
    return records


def _is_torn(line: bytes, later: list[bytes], error: Exception) -> bool:
    """A run that is killed while it writes leaves the start of a record, and nothing after it."""
    if any(rest.strip() for rest in later) or isinstance(error, msgspec.ValidationError):
        return False
    return "truncated" in str(error) or not (later or line.rstrip().endswith(b"}"))
