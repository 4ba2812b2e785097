"""Takes submissions from the queue, one at a time for each device. Each verdict has a process of its own."""

import logging
import multiprocessing
import os
import shutil
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from arena import ranking, store
from arena.describe import solution
from arena.describe.solution import Solution
from arena.describe.workspace import Workspace
from arena.dispatch import dispatch
from arena.errors import ArenaError, HarnessError
from arena.execute.process import die_with_parent
from arena.judge.job import Job, Options, plan
from arena.present import text
from arena.result import Result
from arena.serve import entries
from arena.serve.database import Database, Submission
from arena.serve.limits import Limits

log = logging.getLogger("arena")

RAY_TASKS = 8  # handed to a cluster at a time
GRACE_SECONDS = 2  # a service manager signals the judge and the server together


class Setup(Struct, frozen=True):
    workspace: Path
    results: Path
    devices: list[str | None]
    ray: str | None
    options: Options
    limits: Limits


class Judges:
    def __init__(self, setup: Setup, database: Database) -> None:
        self.setup, self.database = setup, database
        self.arrival, self.stopping = threading.Event(), False
        self.storing = threading.Lock()  # also held while the site is made, so that it never sees half an entry

    def start(self) -> None:
        self.database.requeue_running()
        shutil.rmtree(self.database.folder / "judging", ignore_errors=True)
        for submission in self.database.unfinished():
            if submission.state == "judged":
                self._conclude(submission)
        for device in self.setup.devices * (RAY_TASKS if self.setup.ray else 1):
            threading.Thread(target=self._work, args=[device], daemon=True).start()

    def _work(self, device: str | None) -> None:
        while not self.stopping:
            try:
                self.arrival.clear()
                if submission := self.database.claim():
                    self._take(submission, device)
                else:
                    self.arrival.wait(1)
            except ArenaError as error:  # the database's; a full disk, say, may be mended
                log.warning("%s", error)
                time.sleep(5)

    def _take(self, submission: Submission, device: str | None) -> None:
        folder = self.database.folder / "judging" / submission.id
        try:
            entries.unpack(folder, self.database.files_of(submission))
            entrant = replace(solution.load(folder, entries.path_of(submission)), name=submission.name)
            for result in _in_a_process(self._job(submission), entrant, device, self.setup.ray):
                self.database.add_result(submission, result)
            if self.database.mark_judged(submission):
                self._conclude(submission)
        except Exception as error:  # whatever it is, the queue must go on
            time.sleep(GRACE_SECONDS)
            if not self.stopping:  # else the next server judges it
                log.warning("%s: %r", submission.id, error)
                self.database.finish(submission, f"The server could not judge it: {error}", HarnessError.exit_code)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _job(self, submission: Submission) -> Job:
        setup = self.setup
        job = plan(Workspace(setup.workspace), submission.problem, **setup.options)
        failed = [r for r in store.read(setup.results, submission.problem) if r.failed]
        job = replace(job, timed=bool(submission.timed), failed=failed, private=[str(setup.results)])
        return replace(job, sandbox=setup.limits) if job.sandbox else job

    def _conclude(self, submission: Submission) -> None:
        setup, (_, _, found) = self.setup, self.database.find(submission.id, submission.owner)
        code = int(any(result.failed for result in found) or not any(result.status == "passed" for result in found))
        verdict, rank, score = (
            f"{'Failed' if code else 'Passed'} on {found[0].hardware}: {text.tally(found)}.",
            None,
            None,
        )
        if submission.timed:
            with self.storing:
                entries.publish(setup.workspace, setup.results, submission, self.database.files_of(submission), found)
            records = store.read(setup.results, submission.problem)
            own = [record for record in records if ranking.board_key(record) == ranking.board_key(found[0])]
            (board,) = ranking.boards(Workspace(setup.workspace), submission.problem, own)
            entry = next(entry for entry in board.entries if entry.source == found[0].source)
            rank, score, ranked = entry.rank, entry.score, sum(bool(other.rank) for other in board.entries)
            place = f"Rank {text.rank(board, entry)} of {ranked}, with a score of {text.score(entry)}"
            verdict += f" {place}." if rank else f" Not ranked: {entry.unranked}."
        log.info("%s by %s on %s: %s", submission.name, submission.owner, submission.problem, verdict)
        self.database.finish(submission, verdict, code, rank, score)


def _in_a_process(job: Job, entrant: Solution, device: str | None, ray: str | None) -> Iterator[Result]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    with theirs:
        (judge := context.Process(target=_judge, args=(job, entrant, device, ray, theirs))).start()
    try:
        while (message := ours.recv()) is not None:
            if isinstance(message, ArenaError):
                raise message
            yield message
    except EOFError:
        raise HarnessError("its judge died") from None
    finally:
        ours.close()
        judge.kill()
        judge.join()


def _judge(job: Job, entrant: Solution, device: str | None, ray: str | None, pipe: Connection) -> None:
    die_with_parent()
    os.setsid()  # Ctrl-C is for the server, which then leaves this submission in the queue
    os.chdir(job.workspace)
    try:
        for result in dispatch(job, [entrant], device, ray):
            pipe.send(result)
        pipe.send(None)
    except ArenaError as error:
        pipe.send(error)
