"""A browser's upload as a solution's files: one .py file, several files, a folder, or an archive."""

import gzip
import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from arena.serve.limits import Limits, Refusal

ARCHIVES = ".zip", ".tar", ".tar.gz", ".tgz"
MOST_MEMBERS = 10  # times the limit on files, since hidden ones and folders count here

Files = dict[str, bytes]


def files_of(code: str, uploads: Sequence[tuple[str, bytes]], limits: Limits) -> Files:
    """Pasted code is run.py. Hidden files and bytecode stay behind, and so does a folder around everything."""
    if len(uploads) == 1 and uploads[0][0].lower().endswith(ARCHIVES):
        uploads = _unpacked(*uploads[0], limits)
    listed = [(name.replace("\\", "/").removeprefix("./"), data) for name, data in uploads]
    found = dict(kept := [(name, data) for name, data in listed if not _is_left_behind(name)])
    if len(found) < len(kept):
        raise Refusal(422, "two of its files have the same name")
    while len(tops := {name.partition("/")[0] for name in found}) == 1 and tops.isdisjoint([*found, "", ".."]):
        found = {name.partition("/")[2]: data for name, data in found.items()}
    if code.strip() and "run.py" in found:
        raise Refusal(422, "there is both pasted code and an uploaded run.py; remove one of them")
    if code.strip():
        return found | {"run.py": code.replace("\r\n", "\n").encode()}
    if not found:
        raise Refusal(422, "there is nothing to judge; paste code, or choose a file")
    is_one_file = len(found) == 1 and next(iter(found)).lower().endswith(".py")
    return {"run.py": next(iter(found.values()))} if is_one_file else found


def _is_left_behind(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return any((part.startswith(".") and part != "..") or part in ("__pycache__", "__MACOSX") for part in parts)


def _unpacked(name: str, data: bytes, limits: Limits) -> list[tuple[str, bytes]]:
    try:
        return list((_from_zip if name.lower().endswith(".zip") else _from_tar)(data, limits))
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise Refusal(422, f"{name[:80]} cannot be unpacked: {str(error)[:200]}") from None


def _from_zip(data: bytes, limits: Limits) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [member for member in archive.infolist() if not (member.is_dir() or _is_left_behind(member.filename))]
        limits.require_room_for(len(members), sum(member.file_size for member in members))
        for member in members:
            _require_plain(member.filename, not stat.S_ISLNK(member.external_attr >> 16))
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without a bound
                raise ValueError("it is compressed with another method than deflate")
            with archive.open(member) as file:
                yield member.filename, file.read(member.file_size + 1)


def _from_tar(data: bytes, limits: Limits) -> Iterator[tuple[str, bytes]]:
    room = (limits.upload_mib << 20) + 2048 * MOST_MEMBERS * limits.files  # headers and padding too
    if data.startswith(b"\x1f\x8b") and len(data := gzip.GzipFile(fileobj=io.BytesIO(data)).read(room + 1)) > room:
        raise Refusal(413, f"past the limit of {limits.upload_mib} MiB in size")
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = [member for member in archive if not (member.isdir() or _is_left_behind(member.name))]
        limits.require_room_for(len(members), sum(max(member.size, 0) for member in members))
        for member in members:
            _require_plain(member.name, member.isfile())
            yield member.name, (archive.extractfile(member) or io.BytesIO()).read()


def _require_plain(name: str, is_plain: bool) -> None:
    if not is_plain:
        raise Refusal(422, f"{name[:80]!r} is a link or a device; put a copy in its place")
