"""One append-only JSON Lines file for each run. It needs no lock and survives a kill."""

import codecs
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from arena.errors import UsageError
from arena.result import FORMAT, Result


class _Version(msgspec.Struct):
    format: int


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")


class RunFile:
    def __init__(self, results: Path, hardware: str, problem: str) -> None:
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.jsonl"
        self.path = results / slug(hardware) / problem / name
        self._append(b"")  # a folder that cannot be written should show before the work, not after it
        self.path.unlink()

    def add(self, result: Result) -> None:
        self._append(msgspec.json.encode(result) + b"\n")

    def _append(self, data: bytes) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(data)
        except OSError as error:
            raise UsageError(f"{self.path.parent}: cannot store results: {error.strerror}") from None


def read(results: Path, problem: str) -> list[Result]:
    """Every record of a problem, oldest first."""
    return read_all([results], problem)


def read_all(folders: Iterable[Path], problem: str) -> list[Result]:
    hardwares = [hardware for folder in folders for hardware in folder.glob("*/")]
    files = sorted(file for hardware in hardwares for file in (hardware / problem).glob("*.jsonl"))
    return sorted((record for file in files for record in _read_file(file)), key=lambda record: record.created)


def _read_file(file: Path) -> list[Result]:
    try:
        lines = file.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n")
    except FileNotFoundError:  # another run's test of the folder
        return []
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
            records.append(msgspec.json.decode(line, type=Result))
        except (msgspec.DecodeError, UnicodeError) as error:
            torn = not any(rest.strip() for rest in lines[number:])  # a run was killed while it wrote
            if not torn:
                raise UsageError(f"{file}, line {number}: not a result: {error}") from None
    return records
