"""Writing files so that nothing is lost: derived ones are replaced whole, and users' own never."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from arena.errors import UsageError


def replace(path: Path, content: str | bytes) -> None:
    """A reader sees the old content or the new."""
    with _writing(path):
        draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
        try:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def create(root: Path, contents: Mapping[str, str | bytes | Path]) -> None:
    """Writes all of these files or none, and only where there is none. A Path is copied."""
    for name in contents:
        if not stays_inside(name):
            raise UsageError(f"{name!r} would lie outside {root}")
        if os.path.lexists(root / name):
            raise UsageError(f"{root / name} exists already")
    written = []
    try:
        for name, content in contents.items():
            with _writing(root / name), (root / name).open("xb") as file:
                written.append(root / name)
                content = content.read_bytes() if isinstance(content, Path) else content
                file.write(content.encode() if isinstance(content, str) else content)
    except BaseException:
        for path in written:
            path.unlink()
        raise


def stays_inside(name: str) -> bool:
    path = Path(name)
    return bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
