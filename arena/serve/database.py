"""Tokens and the queue, in one SQLite file. A submission is accepted once its files are in there."""

import hashlib
import re
import secrets
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from arena.outcomes.errors import UsageError, unknown, warn_once
from arena.outcomes.result import Result, decode, encode
from arena.serve.limits import Limits, Refusal

FORMAT = 1

_SCHEMA = f"""
CREATE TABLE tokens (digest TEXT PRIMARY KEY, owner TEXT NOT NULL, revoked INTEGER NOT NULL DEFAULT 0);
CREATE TABLE submissions (
    number INTEGER PRIMARY KEY, id TEXT UNIQUE, owner TEXT, problem TEXT, name TEXT, timed INTEGER, state TEXT,
    verdict TEXT NOT NULL DEFAULT '', exit_code INTEGER, rank INTEGER, score REAL, accepted REAL, request_id TEXT,
    UNIQUE (owner, request_id));
CREATE INDEX by_state ON submissions (state);
CREATE TABLE uploads (id TEXT PRIMARY KEY, files BLOB);
CREATE TABLE results (id TEXT, result BLOB);
CREATE INDEX by_id ON results (id);
PRAGMA user_version = {FORMAT}
"""
_FIELDS = "number, id, owner, problem, name, timed, state, verdict, exit_code, rank, score"

State = Literal["queued", "running", "judged", "done"]  # `judged` has all its results, and is being stored


class Submission(NamedTuple):
    number: int
    id: str
    owner: str
    problem: str
    name: str
    timed: bool
    state: State
    verdict: str
    exit_code: int | None
    rank: int | None
    score: float | None


class Database:
    def __init__(self, workspace: Path) -> None:
        self.folder = workspace / "server"
        with self._transaction() as sql:
            if (found := sql.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise UsageError(f"{self.folder}: format {found} needs a newer kernel-arena")
            for statement in _SCHEMA.split(";") if not found else ():
                sql.execute(statement)

    @contextmanager
    def _transaction(self, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        try:
            self.folder.mkdir(mode=0o700, exist_ok=True)
            with closing(sqlite3.connect(self.folder / "arena.sqlite", timeout=60, isolation_level=None)) as sql, sql:
                sql.execute(f"BEGIN {kind}")
                yield sql
        except (OSError, sqlite3.DatabaseError) as error:
            raise Refusal(503, f"{self.folder / 'arena.sqlite'}: {error}") from None

    def add_token(self, owner: str) -> str:
        """A token is 256 random bits, so a plain hash hides it."""
        if not re.fullmatch(r"\w[\w.@-]{0,39}", owner):
            raise UsageError(f"{owner!r}: a token's name is up to 40 letters, digits and any of _ . @ -")
        token = f"arena_{secrets.token_urlsafe(32)}"
        with self._transaction() as sql:
            sql.execute("INSERT INTO tokens (digest, owner) VALUES (?, ?)", [_hashed(token), owner])
        return token

    def owners(self) -> dict[str, int]:
        """Each with the number of its tokens that are in force."""
        with self._transaction("DEFERRED") as sql:
            return dict(sql.execute("SELECT owner, SUM(NOT revoked) FROM tokens GROUP BY owner"))

    def revoke(self, owner: str) -> None:
        if owner not in (owners := self.owners()):
            raise UsageError(unknown("token", owner, owners))
        with self._transaction() as sql:
            sql.execute("UPDATE tokens SET revoked = 1 WHERE owner = ?", [owner])
            _drop_revoked(sql)

    def owner_of(self, token: str) -> str:
        with self._transaction("DEFERRED") as sql:
            row = sql.execute("SELECT owner FROM tokens WHERE digest = ? AND NOT revoked", [_hashed(token)]).fetchone()
        if row is None:
            raise Refusal(401, "the token is missing, unknown or revoked")
        return row[0]

    def accept(
        self, owner: str, problem: str, name: str, timed: bool, files: dict[str, bytes], request_id: str, limits: Limits
    ) -> str:
        with self._transaction() as sql:
            earlier = sql.execute("SELECT id FROM submissions WHERE owner = ? AND request_id = ?", [owner, request_id])
            if row := earlier.fetchone():
                return row[0]
            _require_room(sql, owner, limits)
            identifier = secrets.token_hex(8)
            sql.execute(
                "INSERT INTO submissions (id, owner, problem, name, timed, state, accepted, request_id)"
                " VALUES (?, ?, ?, ?, ?, 'queued', ?, ?)",
                [identifier, owner, problem, name, timed, time.time(), request_id or None],
            )
            sql.execute("INSERT INTO uploads VALUES (?, ?)", [identifier, msgspec.msgpack.encode(files)])
        return identifier

    def find(self, identifier: str, owner: str) -> tuple[Submission, int | None, list[Result]]:
        """With its place in the queue, and its results so far."""
        with self._transaction("DEFERRED") as sql:
            found = _select(sql, "id = ? AND owner = ?", identifier, owner)
            if not found:
                raise Refusal(404, "this token has no submission of that id")
            before = "SELECT COUNT(*) FROM submissions WHERE state = 'queued' AND number <= ?"
            place = sql.execute(before, [found[0].number]).fetchone()[0] if found[0].state == "queued" else None
            rows = sql.execute("SELECT result FROM results WHERE id = ? ORDER BY rowid", [identifier]).fetchall()
        return found[0], place, list(self._readable(identifier, [row[0] for row in rows]))

    def _readable(self, identifier: str, lines: list[bytes]) -> Iterator[Result]:
        for number, line in enumerate(lines, 1):
            try:
                yield decode(line)
            except ValueError as error:
                warn_once(f"{self.folder / 'arena.sqlite'}, result {number} of {identifier}: passed over: {error}")

    def is_open(self, submission: Submission) -> bool:
        """False once it has been dropped."""
        with self._transaction("DEFERRED") as sql:
            return bool(_select(sql, "id = ? AND state != 'done'", submission.id))

    def claim(self) -> Submission | None:
        """The oldest, unless another GPU has an earlier version of its entry."""
        with self._transaction() as sql:
            _drop_revoked(sql)  # one may have been on its way in
            busy = "SELECT owner, problem, name FROM submissions WHERE state IN ('running', 'judged')"
            for found in _select(sql, f"state = 'queued' AND (owner, problem, name) NOT IN ({busy})")[:1]:
                sql.execute("UPDATE submissions SET state = 'running' WHERE id = ?", [found.id])
                return found
        return None

    def files_of(self, submission: Submission) -> dict[str, bytes]:
        with self._transaction("DEFERRED") as sql:
            row = sql.execute("SELECT files FROM uploads WHERE id = ?", [submission.id]).fetchone()
        return msgspec.msgpack.decode(row[0]) if row else {}

    def add_result(self, submission: Submission, result: Result) -> None:
        with self._transaction() as sql:
            sql.execute("INSERT INTO results VALUES (?, ?)", [submission.id, encode(result)])

    def mark_judged(self, submission: Submission) -> bool:
        """False if it has been dropped meanwhile."""
        with self._transaction() as sql:
            update = "UPDATE submissions SET state = 'judged' WHERE id = ? AND state = 'running'"
            return sql.execute(update, [submission.id]).rowcount > 0

    def finish(
        self, submission: Submission, verdict: str, exit_code: int, rank: int | None = None, score: float | None = None
    ) -> None:
        with self._transaction() as sql:
            _finish(sql, submission, verdict, exit_code, rank, score)

    def cancel(self, submission: Submission) -> bool:
        """False once it has all its results."""
        with self._transaction() as sql:
            for found in _select(sql, "id = ? AND state IN ('queued', 'running')", submission.id):
                _finish(sql, found, "You cancelled it.", 1, None, None)
                return True
        return False

    def note_removal(self, submission: Submission, why: str) -> None:
        with self._transaction() as sql:
            _finish(sql, submission, "", 1, None, None)
            update = (
                "UPDATE submissions SET verdict = trim(verdict || ' ' || ?), rank = NULL, score = NULL WHERE id = ?"
            )
            sql.execute(update, [why, submission.id])

    def of_owner(self, owner: str) -> list[Submission]:
        with self._transaction("DEFERRED") as sql:
            return _select(sql, "owner = ?", owner)

    def unfinished(self) -> list[Submission]:
        with self._transaction("DEFERRED") as sql:
            return _select(sql, "state != 'done'")

    def recover(self) -> None:
        """After a server has been killed: their verdicts start again."""
        with self._transaction() as sql:
            _drop_revoked(sql)
            sql.execute("DELETE FROM results WHERE id IN (SELECT id FROM submissions WHERE state = 'running')")
            sql.execute("UPDATE submissions SET state = 'queued' WHERE state = 'running'")


def _select(sql: sqlite3.Connection, condition: str, *values: str) -> list[Submission]:
    rows = sql.execute(f"SELECT {_FIELDS} FROM submissions WHERE {condition} ORDER BY number", values)
    return [Submission(*row) for row in rows]


def _finish(
    sql: sqlite3.Connection, submission: Submission, verdict: str, exit_code: int, rank: int | None, score: float | None
) -> None:
    sql.execute(
        "UPDATE submissions SET state = 'done', verdict = ?, exit_code = ?, rank = ?, score = ?"
        " WHERE id = ? AND state != 'done'",
        [verdict, exit_code, rank, score, submission.id],
    )
    sql.execute("DELETE FROM uploads WHERE id = ?", [submission.id])


def _drop_revoked(sql: sqlite3.Connection) -> None:
    unfinished = "state IN ('queued', 'running', 'judged')"
    for submission in _select(sql, f"{unfinished} AND owner NOT IN (SELECT owner FROM tokens WHERE NOT revoked)"):
        _finish(sql, submission, "Its token was revoked, so it was dropped.", 1, None, None)


def _require_room(sql: sqlite3.Connection, owner: str, limits: Limits) -> None:
    waiting = _select(sql, "state IN ('queued', 'running')")
    if sum(submission.owner == owner for submission in waiting) >= limits.queue_a_token:
        raise Refusal(429, f"this token is at its limit of {limits.queue_a_token} submissions in the queue")
    if len(waiting) >= limits.queue:
        raise Refusal(429, f"the queue is at its limit of {limits.queue} submissions")
    recent = "SELECT COUNT(*), MIN(accepted) FROM submissions WHERE owner = ? AND accepted > ?"
    count, oldest = sql.execute(recent, [owner, time.time() - 3600]).fetchone()
    if count >= limits.rate:
        wait = f"try again in {oldest + 3600 - time.time():.0f} s"
        raise Refusal(429, f"this token is at its rate limit of {limits.rate} submissions an hour; {wait}")


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
