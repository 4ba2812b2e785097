"""What an entrant can do, whether through the API or through a page."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from arena.outcomes.result import Result
from arena.serve import entries, uploads
from arena.serve.database import Submission
from arena.serve.judges import Judges
from arena.serve.limits import Refusal
from arena.workspace.catalog import Workspace

UPLOAD_SECONDS = 120


class Summary(BaseModel):
    id: str
    problem: str
    name: str
    check: bool = Field(description="It is a private check.")
    state: Literal["queued", "running", "done"]
    verdict: str
    exit_code: int | None = Field(description="Once done: 0 if it passed, 1 if not, 3 for a fault of the server.")
    rank: int | None
    score: float | None
    published: bool = Field(description="It is the version of its entry that the board shows.")


class Progress(Summary):
    place: int | None = Field(description="In the queue, from 1.")
    results: list[dict[str, Any]] = Field(description="So far, one for each workload: status, reason, latency_us.")


class Desk:
    def __init__(self, judges: Judges) -> None:
        self.setup, self.database, self._arrival = judges.setup, judges.database, judges.arrival
        self._uploading: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def receiving(self, owner: str) -> AsyncIterator[None]:
        """An owner's uploads wait their turn without a thread."""
        async with self._uploading[owner]:
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    yield
            except (TimeoutError, ClientDisconnect):
                raise Refusal(408, f"the upload did not arrive whole within {UPLOAD_SECONDS} s") from None

    def accept(self, owner: str, upload: uploads.Upload, files: dict[str, bytes]) -> str:
        uploads.require_name(upload.name)
        uploads.require_solution(files, self.setup.limits)
        space = Workspace(self.setup.workspace)
        files = files | {"solution.yaml": uploads.manifest(space, upload.problem, owner, files.get("solution.yaml"))}
        entry = owner, upload.problem, upload.name
        identifier = self.database.accept(*entry, not upload.check, files, upload.request_id, self.setup.limits)
        self._arrival.set()
        return identifier

    def listing(self, owner: str) -> list[Summary]:
        """The newest first."""
        own = self.database.of_owner(owner)
        shown = entries.published(self.setup.workspace, self.setup.results, own)
        return [Summary(**_fields(submission), published=submission.id in shown) for submission in reversed(own)]

    def progress(self, identifier: str, owner: str) -> tuple[Progress, list[Result]]:
        found, place, results = self.database.find(identifier, owner)
        versions = [own for own in self.database.of_owner(owner) if entries.path_of(own) == entries.path_of(found)]
        is_shown = found.id in entries.published(self.setup.workspace, self.setup.results, versions)
        return Progress(
            **_fields(found), published=is_shown, place=place, results=msgspec.to_builtins(results)
        ), results

    def cancel(self, identifier: str, owner: str) -> None:
        if not self.database.cancel(self.database.find(identifier, owner)[0]):
            raise Refusal(409, "it has been judged already, so it cannot be cancelled")

    def withdraw(self, identifier: str, owner: str) -> None:
        found, _ = self.progress(identifier, owner)
        if not found.published:
            raise Refusal(409, "it is not the version that the board shows, so there is nothing to withdraw")
        entries.remove(
            self.setup.workspace, self.setup.results, found.problem, f"{owner}/{found.name}", "You withdrew it."
        )


def _fields(submission: Submission) -> dict[str, Any]:
    state = "running" if submission.state == "judged" else submission.state
    return submission._asdict() | {"state": state, "check": not submission.timed}
