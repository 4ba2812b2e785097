"""Who is signed in. A cookie holds a random name and never the token, and a restart signs everyone out."""

import secrets
import time
from typing import NamedTuple
from urllib.parse import urlsplit

from fastapi import Request, Response

from arena.serve.database import Database
from arena.serve.limits import Refusal

COOKIE = "arena_session"
LIFETIME_SECONDS, MOST_FOR_AN_OWNER = 14 * 24 * 3600, 16


class Session(NamedTuple):
    owner: str
    token: str
    form_key: str  # each of its forms holds this, which another site cannot know
    ends: float

    def require_own_form(self, key: object) -> None:
        if not secrets.compare_digest(str(key).encode(errors="replace"), self.form_key.encode()):
            raise Refusal(403, "this form is from an earlier sign-in, or from another site; load its page again")


class Sessions:
    def __init__(self, database: Database) -> None:
        self._database, self._by_name = database, dict[str, Session]()

    def begin(self, token: str, request: Request, response: Response) -> None:
        owner, name = self._database.owner_of(token), secrets.token_urlsafe(32)
        own = [key for key, session in list(self._by_name.items()) if session.owner == owner]
        for key in own[: 1 - MOST_FOR_AN_OWNER]:
            self._by_name.pop(key, None)
        self._by_name[name] = Session(owner, token, secrets.token_urlsafe(32), time.time() + LIFETIME_SECONDS)
        is_secure = request.headers.get("origin", str(request.url)).startswith("https:")
        response.set_cookie(COOKIE, name, LIFETIME_SECONDS, secure=is_secure, httponly=True, samesite="lax")

    def of(self, request: Request) -> Session:
        session = self._by_name.get(request.cookies.get(COOKIE, ""))
        if session is None or session.ends < time.time():
            raise Refusal(401, "you are not signed in")
        self._database.owner_of(session.token)  # it may have been revoked
        return session

    def end(self, request: Request, response: Response) -> None:
        self._by_name.pop(request.cookies.get(COOKIE, ""), None)
        response.delete_cookie(COOKIE)


def require_own_site(request: Request) -> None:
    """A browser says where a form came from. Behind a proxy the Host may differ, so Sec-Fetch-Site goes first."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site not in (None, "same-origin") or (not site and origin and urlsplit(origin).netloc != request.url.netloc):
        raise Refusal(403, "a form cannot be posted from another site")
