"""Which files a solution and a reference really use. Staleness follows them."""

import importlib.util
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from arena.workspace import staleness
from arena.workspace.staleness import ABSENT, LIBRARY, WRITTEN, Roots

MOST_FILES = 2000

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/lib", "/usr/share/", "/usr/local/cuda", "/lib")
_watching: list["Usage"] = []
_thread = threading.local()


class Usage:
    """A digest of each file as it was when Python first opened it, so that a later edit cannot inherit the verdict."""

    def __init__(self, roots: Roots) -> None:
        self.roots = roots
        self._digests: dict[str, str] = {}
        self._seen: set[tuple[str, bool]] = set()
        _install_hook()

    def start(self) -> None:
        _watching.append(self)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            _watching.remove(self)

    def was_read(self, file: Path) -> bool:
        return self.roots.name_of(file) in self._digests

    def files(self) -> dict[str, str]:
        """Without strangers that are gone or were its own output: those are a compiler's temporary files."""
        idle = self._settle_library()
        return {
            name: digest
            for name, digest in list(self._digests.items())[:MOST_FILES]
            if name.startswith(("solution:", "reference:"))
            or (digest not in (WRITTEN, ABSENT) and name not in idle and os.path.exists(self.roots.file_of(name) or ""))
        }

    def _settle_library(self) -> set[str]:
        """The harness may have imported the library first. That declares every operator: returns the unused ones."""
        used = {
            os.path.dirname(name) for name in self._digests if name.startswith("library:") and "__init__" not in name
        }
        for name, module in list(sys.modules.items()) if used else ():
            if name.startswith("arena.kernels.") and (file := Path(module.__file__ or "")).is_relative_to(LIBRARY):
                folder = os.path.dirname(self.roots.name_of(file))
                if folder in used | {"", "library:runtime"}:
                    self.note(str(file), writing=False)
        declarations = {name for name in self._digests if name.startswith("library:") and name.endswith("__init__.py")}
        return {name for name in declarations if not (os.path.dirname(name) and os.path.dirname(name) in used)}

    def note(self, path: str, writing: bool) -> None:
        if (path, writing) in self._seen:
            return
        self._seen.add((path, writing))
        with suppress(ValueError):
            path = importlib.util.source_from_cache(path) if path.endswith(".pyc") and not writing else path
        file = Path(path)
        name = self.roots.name_of(file)
        if not self._matters(name, file):
            return
        if writing and name != "solution:run.py":
            self._digests[name] = WRITTEN
        elif name not in self._digests:
            self._digests[name] = staleness.of_file(name, file)

    def _matters(self, name: str, file: Path) -> bool:
        """Installed packages, caches and the harness do not."""
        if file.is_dir() or "__pycache__" in file.parts or ".pyc" in file.suffixes or not name.isprintable():
            return False
        if name.startswith(("solution:", *staleness.SHARED)):
            return True
        hidden = any(part.startswith(".") for part in Path(name.partition(":")[2] or name).parts)
        ours = file.is_relative_to(LIBRARY.parent) or file.is_relative_to(os.environ.get("XDG_CACHE_HOME") or LIBRARY)
        if hidden or str(file).startswith(_SYSTEM) or ours:
            return False
        return not any(map(_holds_packages, file.parents))


@cache
def _holds_packages(folder: Path) -> bool:
    standard = folder == Path(os.__file__).parent or folder.name in ("site-packages", "dist-packages")
    return standard or (str(folder) in sys.path and any(folder.glob("*.dist-info")))


@cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, details: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename", "ctypes.dlopen") or not _watching or getattr(_thread, "busy", False):
        return
    path = details[1] if event == "os.rename" else details[0]
    writing = event == "os.rename" or (event == "open" and bool(details[2] & (os.O_WRONLY | os.O_RDWR)))
    _thread.busy = True  # a digest opens the file too
    try:
        for usage in _watching if isinstance(path, str | bytes | os.PathLike) else ():
            with suppress(OSError, ValueError):
                usage.note(os.path.abspath(os.fsdecode(path)), writing)
    finally:
        _thread.busy = False
