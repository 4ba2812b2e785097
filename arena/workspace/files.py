"""Writing files so that nothing is lost: derived ones are replaced whole, and users' own never."""

import ctypes
import errno
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from arena.outcomes.errors import UsageError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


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


def swap_in(draft: Path, folder: Path) -> None:
    """Puts a finished folder in another's place, in one step. The old one, if any, is left under the draft's name."""
    with _writing(folder):
        if not folder.exists():
            draft.rename(folder)
        elif ctypes.CDLL(None, use_errno=True).renameat2(
            _AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(folder), _RENAME_EXCHANGE
        ):
            if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS):
                raise OSError(code, os.strerror(code))
            old = folder.rename(draft.with_name(f".{secrets.token_hex(8)}.old"))  # NFS has no such step
            draft.rename(folder)
            old.rename(draft)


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
