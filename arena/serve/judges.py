"""Takes submissions from the queue, one at a time for each device. Each verdict has a process of its own."""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from arena.boards import ranking, store
from arena.dispatch import dispatch
from arena.dispatch.child import in_children
from arena.dispatch.local import Results
from arena.judge.job import Job, Options, plan
from arena.outcomes.errors import HarnessError, warn_once
from arena.outcomes.result import Result
from arena.present import text
from arena.present.origins import Repository
from arena.serve import entries
from arena.serve.database import Database, Submission
from arena.serve.limits import Limits
from arena.workspace import solution
from arena.workspace.catalog import Workspace
from arena.workspace.solution import Solution

log = logging.getLogger("arena")

RAY_TASKS = 8  # handed to a cluster at a time
GRACE_SECONDS = 2  # a service manager signals the judge and the server together
RETRY_SECONDS = 2


class Setup(Struct, frozen=True):
    workspace: Path
    results: Path
    devices: list[str | None]
    ray: str | None
    options: Options
    limits: Limits
    repository: Repository


class Ending(NamedTuple):
    verdict: str
    exit_code: int
    rank: int | None = None
    score: float | None = None


class Judges:
    def __init__(self, setup: Setup, database: Database) -> None:
        self.setup, self.database = setup, database
        self.arrival, self.stopping = threading.Event(), False

    def start(self) -> None:
        self.database.recover()
        shutil.rmtree(self.database.folder / "judging", ignore_errors=True)
        for submission in self.database.unfinished():
            if submission.state == "judged":
                self._settle(submission, partial(self._conclude, submission))
        for device in self.setup.devices * (RAY_TASKS if self.setup.ray else 1):
            threading.Thread(target=self._work, args=[device], daemon=True).start()

    def _work(self, device: str | None) -> None:
        while not self.stopping:
            self.arrival.clear()
            try:
                submission = self.database.claim()
            except Exception as error:  # a full disk, say, may be mended
                warn_once(str(error))
                submission = None
            if submission:
                self._settle(submission, partial(self._take, submission, device))
            else:
                self.arrival.wait(1)

    def _settle(self, submission: Submission, work: Callable[[], Ending | None]) -> None:
        """Whatever happens in the work, the submission ends and the queue goes on."""
        try:
            ending = work()
        except Exception as error:
            time.sleep(GRACE_SECONDS)
            ending = Ending(f"The server could not judge or store it: {error}", HarnessError.exit_code)
        while ending and not self.stopping:  # else the next server takes it up
            try:
                self.database.finish(submission, *ending)
                log.info("%s by %s on %s: %s", submission.name, submission.owner, submission.problem, ending.verdict)
                return
            except Exception as error:
                warn_once(str(error))
                time.sleep(RETRY_SECONDS)

    def _take(self, submission: Submission, device: str | None) -> Ending | None:
        """None if it was dropped meanwhile."""
        folder = self.database.folder / "judging" / submission.id
        try:
            entries.unpack(folder, self.database.files_of(submission))
            entrant = replace(solution.load(folder, entries.path_of(submission)), name=submission.name)
            call = self._job(submission), entrant, device, self.setup.ray
            for result in in_children(_judge_upload, [call], wanted=partial(self.database.is_open, submission)):
                self.database.add_result(submission, result)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return self._conclude(submission) if self.database.mark_judged(submission) else None

    def _job(self, submission: Submission) -> Job:
        setup, space = self.setup, Workspace(self.setup.workspace)
        job, records = (
            plan(space, submission.problem, **setup.options),
            store.read(space, submission.problem, setup.results),
        )
        job = replace(job, failed=[record for record in records if record.failed], not_before=store.not_before(records))
        job = replace(job, timed=bool(submission.timed), private=[str(setup.results)])
        return replace(job, sandbox=setup.limits) if job.sandbox else job

    def _conclude(self, submission: Submission) -> Ending | None:
        setup, (_, _, found) = self.setup, self.database.find(submission.id, submission.owner)
        failed, ran = any(result.failed for result in found), any(result.status != "skipped" for result in found)
        code = int(failed or not ran)
        verdict = f"{'Failed' if code else 'Passed'} on {found[0].hardware}: {text.tally(found)}."
        if not submission.timed:
            return Ending(verdict, code)
        with entries.held_still(self.database):
            contents = self.database.files_of(submission)
            if not contents:  # it was dropped while the lock was taken
                return None
            if (setup.workspace / entries.path_of(submission)).exists():
                if not ran:
                    return Ending(f"{verdict} Nothing ran, so your earlier {submission.name} stays.", code)
                verdict += f" It replaces your earlier {submission.name}."
            entries.publish(setup.workspace, setup.results, submission, contents, found)
        return self._with_rank(Ending(verdict, code), found[0])

    def _with_rank(self, ending: Ending, result: Result) -> Ending:
        boards = ranking.read(Workspace(self.setup.workspace), result.problem, self.setup.results)
        (board,) = [board for board in boards if ranking.board_key(board) == ranking.board_key(result)]
        (entry,) = [entry for entry in board.entries if entry.source == result.source]
        ranked = sum(bool(other.rank) for other in board.entries)
        place = f"Rank {text.rank(board, entry)} of {ranked}, with a score of {text.score(entry)}"
        verdict = f"{ending.verdict} {place if entry.rank else f'Not ranked: {entry.unranked}'}."
        return Ending(verdict, ending.exit_code, entry.rank, entry.score)


def _judge_upload(job: Job, entrant: Solution, device: str | None, ray: str | None) -> Results:
    os.chdir(job.workspace)
    return dispatch(job, [entrant], device, ray)
