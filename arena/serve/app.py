"""The server's HTTP interface. FastAPI describes it at /openapi.json."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from fastapi import Depends, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from arena.boards import ranking
from arena.outcomes.errors import UsageError
from arena.present import statement
from arena.serve import client, uploads
from arena.serve.browser import Browser
from arena.serve.desk import Desk, Progress, Summary
from arena.serve.judges import Judges
from arena.serve.limits import Refusal
from arena.serve.sessions import require_own_site
from arena.serve.site import Site, stamp
from arena.workspace.catalog import Workspace

SMALL_FORM_BYTES = 4096

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline';"
    " img-src 'self' data:; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}
_NOT_OF_THE_REPORT = "/api/", "/openapi.json", "/submit", "/submissions", "/queue", "/sign-"
_UPLOAD_SCHEMA = msgspec.json.schema(uploads.Upload)["$defs"]["Upload"]
_UPLOAD_BODY = {"requestBody": {"required": True, "content": {"application/json": {"schema": _UPLOAD_SCHEMA}}}}


def create(judges: Judges) -> FastAPI:
    setup, database = judges.setup, judges.database
    about = "Post a submission, then get it until it is done. Every /api/ path needs a bearer token, but the problems."
    app = FastAPI(title="Kernel arena", description=about, docs_url=None, redoc_url=None)
    site, desk = Site(setup, database), Desk(judges)
    browser = Browser(desk, lambda: describe(None))
    describing = asyncio.Lock()  # a costly request waits its turn without a thread

    def owner_of(request: Request) -> str:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return database.owner_of(token.strip() if scheme.lower() == "bearer" else "")

    def authorised(request: Request, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> str:
        return owner_of(request)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        """Refuses before a body is read."""
        path, is_current = request.url.path, True
        try:
            if request.method in ("GET", "HEAD"):
                if not path.startswith(_NOT_OF_THE_REPORT):
                    is_current = await site.refresh()
            else:
                await run_in_threadpool(admit, request)
                takes_files = path in ("/api/submissions", "/submit")
                _require_short_body(request, setup.limits.upload_mib if takes_files else 0)
            response = await answer(request)
        except UsageError as error:
            in_json = JSONResponse({"detail": str(error)}, getattr(error, "status", 422))
            response = in_json if path.startswith("/api/") else browser.refusal(request, error)
        response.headers.update(_HEADERS)
        if not is_current:
            response.headers["Refresh"] = "3"  # seconds until a browser asks for the new page
        response.headers.setdefault("Cache-Control", "no-cache")
        return response

    def admit(request: Request) -> None:
        if request.url.path.startswith("/api/"):
            owner_of(request)
            return
        require_own_site(request)
        if request.url.path != "/sign-in":
            browser.sessions.of(request)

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
        async with desk.receiving(owner):
            return await run_in_threadpool(accept, await request.body(), owner)

    def accept(body: bytes, owner: str) -> Progress:
        upload = uploads.parse(body, setup.limits)
        return submission(desk.accept(owner, upload, uploads.decoded(upload)), owner)

    @app.get("/api/submissions")
    def listing(owner: Annotated[str, Depends(authorised)]) -> list[Summary]:
        """Your own submissions, the newest first."""
        return desk.listing(owner)

    @app.get("/api/submissions/{identifier}")
    def submission(identifier: str, owner: Annotated[str, Depends(authorised)]) -> Progress:
        """One of your own submissions, as far as it has got."""
        return desk.progress(identifier, owner)[0]

    @app.post("/api/submissions/{identifier}/cancel")
    def cancel(identifier: str, owner: Annotated[str, Depends(authorised)]) -> Progress:
        """Ends one that waits or runs. Any other gives 409."""
        desk.cancel(identifier, owner)
        return submission(identifier, owner)

    @app.post("/api/submissions/{identifier}/withdraw")
    def withdraw(identifier: str, owner: Annotated[str, Depends(authorised)]) -> Progress:
        """Takes a published one off the board, with its entry's source and all its results. Any other gives 409."""
        desk.withdraw(identifier, owner)
        return submission(identifier, owner)

    @app.get("/submit.py", response_class=FileResponse)
    def download() -> FileResponse:
        """The client, which needs only Python."""
        return FileResponse(client.__file__, media_type="text/plain; charset=utf-8")

    app.include_router(browser.router)
    app.mount("/", StaticFiles(directory=site.folder, html=True, check_dir=False))
    return app


def _require_short_body(request: Request, upload_mib: int) -> None:
    length = request.headers.get("content-length", "0")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise Refusal(411, "a request needs a Content-Length")
    if int(length) > (upload_mib << 21 or SMALL_FORM_BYTES):  # base64 and JSON add to the files
        raise Refusal(413, f"past the limit of {upload_mib} MiB in size" if upload_mib else "the request is too large")
