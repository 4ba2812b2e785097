"""Which files this process has read. Staleness follows them."""

import os
import sys
from pathlib import Path
from typing import Any

_watching: list[tuple[set[str], set[str]]] = []
_hooked = False


class Usage:
    """What Python opens from now until `stop`: its own imports, and any file that code reads through it."""

    def __init__(self) -> None:
        global _hooked
        self._opened: tuple[set[str], set[str]] = set(), set()
        _watching.append(self._opened)
        if not _hooked:
            sys.addaudithook(_note)
            _hooked = True

    def was_read(self, file: Path) -> bool:
        return str(file) in self._opened[0]


def _note(event: str, details: tuple[Any, ...]) -> None:
    if event == "open" and _watching and not isinstance(details[0], int):
        path, writing = os.path.abspath(os.fsdecode(details[0])), bool(details[2] & (os.O_WRONLY | os.O_RDWR))
        for opened in _watching:
            opened[writing].add(path)
