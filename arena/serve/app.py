"""The server's HTTP interface. FastAPI describes it at /openapi.json."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect

from arena.boards import ranking
from arena.describe.workspace import Workspace
from arena.errors import UsageError
from arena.present import statement
from arena.serve import client, uploads
from arena.serve.judges import Judges
from arena.serve.limits import Refusal
from arena.serve.site import Site, stamp

UPLOAD_SECONDS = 120

_NO_OUTSIDE_CONTENT = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src 'self' data:"
_UPLOAD_SCHEMA = msgspec.json.schema(uploads.Upload)["$defs"]["Upload"]
_UPLOAD_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _UPLOAD_SCHEMA}}}}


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
    site = Site(setup, database)
    # Costly requests wait their turn without a thread: one upload for each owner, and one look at the problems.
    uploading: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
    describing = asyncio.Lock()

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
                await site.refresh()
            response = await answer(request)
        except UsageError as error:
            response = JSONResponse({"detail": str(error)}, getattr(error, "status", 422))
        response.headers.update({"Content-Security-Policy": _NO_OUTSIDE_CONTENT, "X-Content-Type-Options": "nosniff"})
        response.headers["Cache-Control"] = "no-cache"
        return response

    @lru_cache(64)
    def described(name: str | None, version: object) -> dict[str, Any]:
        space = Workspace(setup.workspace)
        if name is None:
            return {found.name: found.summary for found in space.each(None, space.problem)}
        return statement.data(space.problem(name), ranking.read(space, name, setup.results))

    async def describe(name: str | None) -> dict[str, Any]:
        async with describing:
            return await run_in_threadpool(lambda: described(name, stamp(setup)))

    @app.get("/api/problems")
    async def problems() -> dict[str, str]:
        """Each problem's name and summary."""
        return await describe(None)

    @app.get("/api/problems/{name}")
    async def problem(name: str) -> dict[str, Any]:
        """Its signature, semantics, workloads, rules, reference and best times."""
        return await describe(name)

    @app.get("/api/limits")
    def limits(owner: Annotated[str, Depends(authorised)]) -> dict[str, int]:
        """What the server takes, and what its sandbox allows."""
        return msgspec.structs.asdict(setup.limits)

    @app.post("/api/submissions", status_code=202, openapi_extra=_UPLOAD_BODY)
    async def submit(request: Request, owner: Annotated[str, Depends(authorised)]) -> Progress:
        """Queues a solution. A refusal has a `detail`, and the status 401, 408, 413, 422 or 429."""
        async with uploading[owner]:
            try:
                body = await asyncio.wait_for(request.body(), UPLOAD_SECONDS)
            except (TimeoutError, ClientDisconnect):
                raise Refusal(408, f"the upload did not arrive whole within {UPLOAD_SECONDS} s") from None
            return await run_in_threadpool(accept, body, owner)

    def accept(body: bytes, owner: str) -> Progress:
        upload = uploads.parse(body, setup.limits)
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
