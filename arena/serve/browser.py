"""The pages through which a person signs in, submits and follows a verdict."""

import hashlib
import re
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from arena.outcomes.errors import UsageError
from arena.present import pages, site
from arena.serve import archives
from arena.serve.desk import Desk
from arena.serve.limits import Refusal
from arena.serve.sessions import Sessions
from arena.serve.uploads import Upload
from arena.workspace.catalog import Workspace

_AFTER_SIGN_IN = re.compile(r"submit(\?problem=[\w%.-]+)?|queue|submissions(/\w+)?")
_TYPED = "problem", "name", "code", "mode"


class Browser:
    def __init__(self, desk: Desk, problems: Callable[[], Awaitable[dict[str, str]]]) -> None:
        self.desk, self.sessions, self._problems = desk, Sessions(desk.database), problems
        self._templates = pages.environment(desk.setup.repository, True, "arena.serve")
        self.router = APIRouter(include_in_schema=False)
        self.router.get("/submit")(self.form)
        self.router.post("/submit")(self.submit)
        self.router.get("/queue")(self.queue)
        self.router.get("/submissions")(self.listing)
        self.router.get("/submissions/{identifier}")(self.submission)
        self.router.post("/submissions/{identifier}/{action}")(self.act)
        self.router.get("/sign-in")(self.sign_in_form)
        self.router.post("/sign-in")(self.sign_in)
        self.router.post("/sign-out")(self.sign_out)

    def refusal(self, request: Request, error: UsageError) -> Response:
        """A page that needs a session asks for the token in its place."""
        if (status := getattr(error, "status", 422)) == 401:
            wanted = f"{request.url.path[1:]}?{request.url.query}".rstrip("?")
            message = "" if request.method == "GET" else f"{error}; sign in in another tab, and try again"
            return self._page(request, "sign_in.html", 401, refusal=message, after=_safe(wanted))
        return self._page(request, "refused.html", status, refusal=str(error))

    def sign_in_form(self, request: Request) -> Response:
        return self._page(request, "sign_in.html", after="submit")

    async def sign_in(self, request: Request) -> Response:
        form = await _read(request)
        response = _go_to(request, after := _safe(str(form.get("after"))))
        try:
            await run_in_threadpool(self.sessions.begin, str(form.get("token", "")).strip(), request, response)
        except Refusal as error:
            return self._page(request, "sign_in.html", error.status, refusal=str(error), after=after)
        return response

    async def sign_out(self, request: Request) -> Response:
        await self._posting_owner(request)
        self.sessions.end(request, response := _go_to(request, "index.html"))
        return response

    async def form(self, request: Request, problem: str = "") -> Response:
        return await self._form(request, {"problem": problem, "name": "", "code": "", "mode": "check"})

    async def _form(self, request: Request, typed: dict[str, str], status: int = 200, refusal: str = "") -> Response:
        values: dict[str, Any] = {
            "session": await run_in_threadpool(self.sessions.of, request),
            "problems": await self._problems(),
        }
        values |= {"limits": self.desk.setup.limits, "nonce": secrets.token_hex(8), "typed": typed}
        return self._page(request, "submit.html", status, refusal=refusal, **values)

    async def submit(self, request: Request) -> Response:
        session, limits = await run_in_threadpool(self.sessions.of, request), self.desk.setup.limits
        async with self.desk.receiving(session.owner):
            form = await _read(request, archives.MOST_MEMBERS * limits.files, limits.upload_mib << 21)
            session.require_own_form(form.get("form_key"))
            typed = {key: value if isinstance(value := form.get(key), str) else "" for key in _TYPED}
            chosen = [own for own in form.getlist("files") if isinstance(own, UploadFile) and own.filename]
            uploaded = [(str(own.filename), await own.read()) for own in chosen]
            await form.close()
            try:
                identifier = await run_in_threadpool(
                    self._accept, session.owner, typed, uploaded, str(form.get("nonce"))
                )
            except UsageError as error:
                return await self._form(request, typed, getattr(error, "status", 422), str(error))
        return _go_to(request, f"submissions/{identifier}")

    def _accept(self, owner: str, typed: dict[str, str], uploaded: list[tuple[str, bytes]], nonce: str) -> str:
        files = archives.files_of(typed["code"], uploaded, self.desk.setup.limits)
        name = typed["name"].strip() or _default_name([path for path, _ in uploaded])
        # A second click adds nothing, but the same page with other code does.
        request_id = hashlib.sha256(repr((nonce, typed, files)).encode()).hexdigest()
        upload = Upload(problem=typed["problem"], name=name, check=typed["mode"] != "board", request_id=request_id)
        return self.desk.accept(owner, upload, files)

    def queue(self, request: Request) -> Response:
        """Anyone may see it. Another's private check is only counted."""
        owner = None
        with suppress(Refusal):
            owner = self.sessions.of(request).owner
        waiting = self.desk.database.unfinished()
        places = {own.id: place for place, own in enumerate((own for own in waiting if own.state == "queued"), 1)}
        shown = [own for own in waiting if own.timed or own.owner == owner]
        return self._page(request, "queue.html", shown=shown, places=places, count=len(waiting), owner=owner)

    def listing(self, request: Request) -> Response:
        session = self.sessions.of(request)
        return self._page(request, "submissions.html", session=session, listed=self.desk.listing(session.owner))

    def submission(self, request: Request, identifier: str) -> Response:
        session = self.sessions.of(request)
        (found, results), workloads = self.desk.progress(identifier, session.owner), 0
        with suppress(UsageError):  # its problem may be gone
            workloads = len(Workspace(self.desk.setup.workspace).problem(found.problem).select([], extra=False))
        board = site.address_of(found.problem, results[0].hardware if found.published and results else None)
        values: dict[str, Any] = {"found": found, "results": results, "workloads": workloads, "board": board}
        return self._page(request, "submission.html", session=session, **values)

    async def act(self, request: Request, identifier: str, action: Literal["cancel", "withdraw"]) -> Response:
        await run_in_threadpool(getattr(self.desk, action), identifier, await self._posting_owner(request))
        return _go_to(request, f"submissions/{identifier}")

    async def _posting_owner(self, request: Request) -> str:
        session = await run_in_threadpool(self.sessions.of, request)
        session.require_own_form((await _read(request)).get("form_key"))
        return session.owner

    def _page(self, request: Request, template: str, status: int = 200, **values: Any) -> Response:
        page = self._templates.get_template(template).render(values, root=_root(request))
        return HTMLResponse(page, status, {"Cache-Control": "no-store"})


async def _read(request: Request, most_files: int = 0, most_bytes: int = 4096) -> FormData:
    try:
        return await request.form(max_files=most_files, max_fields=16, max_part_size=most_bytes)
    except (HTTPException, ValueError) as error:
        raise Refusal(422, f"the form cannot be read: {getattr(error, 'detail', error)}") from None


def _default_name(paths: list[str]) -> str:
    """That of the one file, folder or archive."""
    names = {re.split(r"[./]", path)[0] for path in paths}
    return names.pop() if len(names) == 1 and names.isdisjoint(["", "run"]) else "solution"


def _root(request: Request) -> str:
    """Addresses are relative, so that a proxy may serve the site under any path."""
    return "../" * (request.url.path.count("/") - 1)


def _go_to(request: Request, address: str) -> Response:
    return RedirectResponse(_root(request) + address, 303)


def _safe(address: str) -> str:
    return address if _AFTER_SIGN_IN.fullmatch(address) else "submit"
