"""The server's HTTP interface. FastAPI describes it at /openapi.json."""

import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from arena import ranking, store
from arena.describe.workspace import Workspace
from arena.errors import UsageError
from arena.present import report, statement
from arena.serve import client, uploads
from arena.serve.judges import Judges
from arena.serve.limits import Refusal

_NO_OUTSIDE_CONTENT = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src 'self' data:"


class Upload(BaseModel, extra="forbid"):
    problem: str
    name: str = Field("solution", description="Of your entry. A later submission of this name replaces it.")
    files: dict[str, str] = Field({}, description="Text by relative path. One is run.py.")
    binary_files: dict[str, str] = Field({}, description="Base64 by relative path.")
    check: bool = Field(False, description="Only check: time, store and publish nothing.")
    request_id: str = Field("", max_length=100, description="Sending the same one again adds no submission.")


class Progress(BaseModel):
    id: str
    problem: str
    name: str
    state: Literal["queued", "running", "done"]
    place: int | None = Field(description="In the queue, from 1.")
    results: list[dict[str, Any]] = Field(description="So far, one for each workload: status, reason, latency_us.")
    verdict: str
    exit_code: int | None = Field(description="Once done: 0 if it passed, 1 if not, 3 for a fault of the server.")
    rank: int | None
    score: float | None


def create(judges: Judges) -> FastAPI:
    setup, database = judges.setup, judges.database
    about = "Post a submission, then get it until it is done. Every /api/ path needs a bearer token, but the problems."
    app = FastAPI(title="Kernel arena", description=about, docs_url=None, redoc_url=None)
    site = _Site(judges)

    def owner_of(request: Request) -> str:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return database.owner_of(token.strip() if scheme.lower() == "bearer" else "")

    def authorised(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> str:
        return owner_of(request)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        """Refuses before a body is read."""
        try:
            if request.method not in ("GET", "HEAD"):
                await run_in_threadpool(owner_of, request)
                _require_small(request, setup.limits.upload_mib)
            elif not request.url.path.startswith(("/api/", "/openapi.json", "/submit.py")):
                await run_in_threadpool(site.refresh)
            response = await answer(request)
        except UsageError as error:
            response = JSONResponse({"detail": str(error)}, getattr(error, "status", 422))
        response.headers.update({"Content-Security-Policy": _NO_OUTSIDE_CONTENT, "X-Content-Type-Options": "nosniff"})
        response.headers["Cache-Control"] = "no-cache"
        return response

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        """FastAPI's own answer would repeat the whole upload."""
        causes = [f"{'.'.join(map(str, each['loc']))[:80]!a}: {each['msg']}" for each in error.errors()[:5]]
        return JSONResponse({"detail": "; ".join(causes)}, 422)

    @app.get("/api/problems")
    def problems() -> dict[str, str]:
        """Each problem's name and summary."""
        space = Workspace(setup.workspace)
        return {found.name: found.summary for found in space.each(None, space.problem)}

    @app.get("/api/problems/{name}")
    def problem(name: str) -> dict[str, Any]:
        """Its signature, semantics, workloads, rules, reference and best times."""
        space = Workspace(setup.workspace)
        return statement.data(space.problem(name), ranking.boards(space, name, store.read(setup.results, name)))

    @app.get("/api/limits")
    def limits(owner: Annotated[str, Depends(authorised)]) -> dict[str, int]:
        """What the server takes, and what its sandbox allows."""
        return msgspec.structs.asdict(setup.limits)

    @app.post("/api/submissions", status_code=202)
    def submit(upload: Upload, owner: Annotated[str, Depends(authorised)]) -> Progress:
        """Queues a solution. A refusal has a `detail`, and the status 401, 413, 422 or 429."""
        uploads.require_name(upload.name)
        files = uploads.checked(upload.files, upload.binary_files, setup.limits)
        space = Workspace(setup.workspace)
        files["solution.yaml"] = uploads.manifest(space, upload.problem, owner, files.get("solution.yaml"))
        entry = owner, upload.problem, upload.name
        identifier = database.accept(*entry, not upload.check, files, upload.request_id, setup.limits)
        judges.arrival.set()
        return submission(identifier, owner)

    @app.get("/api/submissions/{identifier}")
    def submission(identifier: str, owner: Annotated[str, Depends(authorised)]) -> Progress:
        """One of your own submissions, as far as it has got."""
        found, place, results = database.find(identifier, owner)
        fields = found._asdict()
        fields["state"] = "running" if found.state == "judged" else found.state
        return Progress(**fields, place=place, results=msgspec.to_builtins(results))

    @app.get("/submit.py", response_class=FileResponse)
    def download() -> FileResponse:
        """The client, which needs only Python."""
        return FileResponse(client.__file__, media_type="text/plain; charset=utf-8")

    app.mount("/", StaticFiles(directory=site.folder, html=True, check_dir=False))
    return app


def _require_small(request: Request, upload_mib: int) -> None:
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise Refusal(411, "a request needs a Content-Length")
    if int(length) > (upload_mib << 21):  # base64 and JSON add to the files
        raise Refusal(413, f"past the limit of {upload_mib} MiB in size")


class _Site:
    """The report, made again for the first reader after any change."""

    def __init__(self, judges: Judges) -> None:
        self.judges, self.folder = judges, judges.database.folder / "site"
        self.shown: list[tuple[Path, int]] | None = None

    def refresh(self) -> None:
        setup = self.judges.setup
        with self.judges.storing:
            sources = [*setup.results.glob("*/*/*.jsonl"), *setup.workspace.glob("definitions/*")]
            if (now := sorted((file, file.stat().st_mtime_ns) for file in sources if file.exists())) == self.shown:
                return
            draft, old = self.folder.with_name("site.new"), self.folder.with_name("site.old")
            for leftover in draft, old:
                shutil.rmtree(leftover, ignore_errors=True)
            report.write(Workspace(setup.workspace), setup.results, draft, [], served=True)
            if self.folder.exists():
                self.folder.rename(old)
            draft.rename(self.folder)
            self.shown = now
