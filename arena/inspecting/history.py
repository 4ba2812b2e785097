"""A Judge's history: a numbered folder for each candidate, with its files and its verdict."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from arena.inspecting.evaluation import Evaluation
from arena.outcomes.errors import UsageError, warn_once
from arena.workspace import files


class Attempt(msgspec.Struct, kw_only=True):
    number: int
    folder: str = ""  # a solution, which can be judged or loaded by this path
    quick: bool
    evaluation: Evaluation

    @property
    def source(self) -> str:
        """Its run.py, or the text of its function."""
        is_function = Path(self.folder, "function.pickle").exists()
        return Path(self.folder, "source.py" if is_function else "run.py").read_text("utf-8", "replace")

    @property
    def score(self) -> float | None:
        """Only of a full verdict whose clock the candidate could not set."""
        is_sound = not self.quick and not any(result.is_self_timed for result in self.evaluation.results)
        return self.evaluation.score if is_sound else None


class History:
    def __init__(self, folder: Path, problem: str) -> None:
        self.folder, self.attempts = folder.resolve(), list[Attempt]()
        for number in self._numbers():
            file = self.folder / f"{number:04}" / "verdict.json"
            try:
                attempt = msgspec.json.decode(file.read_bytes(), type=Attempt)
            except (OSError, msgspec.DecodeError, UnicodeError) as error:
                warn_once(f"{file} is left out: {error}")
                continue
            for other in {result.problem for result in attempt.evaluation.results} - {problem}:
                raise UsageError(f"{folder} is a history of {other}, not of {problem}")
            attempt.number, attempt.folder = number, str(file.with_name("solution"))
            self.attempts.append(attempt)

    def add(self, contents: Mapping[str, bytes], evaluation: Evaluation, quick: bool) -> None:
        """Whole or not at all."""
        attempt = Attempt(number=max(self._numbers(), default=0) + 1, quick=quick, evaluation=evaluation)
        named = {f"solution/{name}": content for name, content in contents.items()}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=self.folder) as scratch:
                files.create(draft := Path(scratch, "draft"), named | {"verdict.json": msgspec.json.encode(attempt)})
                attempt.folder = str(draft.rename(self.folder / f"{attempt.number:04}") / "solution")
        except OSError as error:
            raise UsageError(f"{self.folder}: cannot be written: {error.strerror}") from None
        self.attempts.append(attempt)

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self.folder.glob("*") if path.name.isascii() and path.name.isdigit())
