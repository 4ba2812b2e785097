"""The report that the server shows. It is made again after any change, in a process that can harm no request."""

import asyncio
import logging
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from arena.dispatch.child import in_children
from arena.outcomes.errors import warn_once, warned
from arena.present import report
from arena.serve import entries
from arena.serve.database import Database
from arena.serve.judges import Setup
from arena.workspace import files
from arena.workspace.catalog import Workspace

PATIENCE_SECONDS = 10  # for the new pages; after that, readers get the old ones until they are ready
RETRY_SECONDS = 5

Stamp = frozenset[tuple[Path, int, int]]


def stamp(setup: Setup) -> Stamp:
    """Changes whenever a result, a problem or an entry does."""
    patterns = "definitions/*", "reference/*.py", "entries/*/*"
    paths = [*setup.results.glob("*/*/*.jsonl"), *(path for each in patterns for path in setup.workspace.glob(each))]
    found = []
    for path in paths:
        with suppress(OSError):
            found.append((path, (status := path.stat()).st_mtime_ns, status.st_size))
    return frozenset(found)


class Site:
    def __init__(self, setup: Setup, database: Database) -> None:
        self.setup, self.database, self.folder = setup, database, database.folder / "site"
        self._shown: Stamp | None = None
        self._making, self._began, self._failed = threading.Lock(), 0.0, -float(RETRY_SECONDS)

    async def refresh(self) -> bool:
        """False if the new pages are late. Waiting takes no thread, so readers cannot starve other requests."""
        asked = time.monotonic()
        while await asyncio.to_thread(self._is_behind):
            while self._making.locked():
                if self.folder.exists() and time.monotonic() > min(asked, self._began) + PATIENCE_SECONDS:
                    return False
                await asyncio.sleep(0.05)
        return True

    def _is_behind(self) -> bool:
        """If so, new pages are on their way."""
        if time.monotonic() < self._failed + RETRY_SECONDS or stamp(self.setup) == self._shown:
            return False
        if self._making.acquire(blocking=False):
            self._began = time.monotonic()
            threading.Thread(target=self._make, daemon=True).start()
        return True

    def _make(self) -> None:
        draft = self.folder.with_name("site.new")
        try:
            shutil.rmtree(draft, ignore_errors=True)
            with entries.held_still(self.database):
                now = stamp(self.setup)
                for warning in in_children(_write_report, [(self.setup, draft, self.folder)]):
                    warn_once(warning)
            files.swap_in(draft, self.folder)
            self._shown = now
        except Exception as error:  # a full disk, say
            warn_once(f"The site could not be made again, so the last one stays: {error}")
            self._failed = time.monotonic()
        finally:
            shutil.rmtree(draft, ignore_errors=True)
            self._making.release()


def _write_report(setup: Setup, out: Path, earlier: Path) -> Iterator[str]:
    """Yields the warnings, which the server has mostly given already."""
    logging.disable()
    report.write(Workspace(setup.workspace), setup.results, out, [], setup.repository, served_now=earlier)
    yield from warned
