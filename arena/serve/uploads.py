"""Checks a stranger's files before any of them is written."""

import base64
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated

import msgspec
import yaml
from msgspec import Meta, Struct

from arena.outcomes.errors import UsageError
from arena.serve.limits import Limits, Refusal
from arena.workspace import solution
from arena.workspace.catalog import Workspace

LONGEST_PATH, DEEPEST_PATH = 200, 10


class Upload(Struct, kw_only=True, forbid_unknown_fields=True):
    problem: str
    name: Annotated[str, Meta(description="Of your entry. A later submission of this name replaces it.")] = "solution"
    files: Annotated[dict[str, str], Meta(description="Text by relative path. One is run.py.")] = {}
    binary_files: Annotated[dict[str, str], Meta(description="Base64 by relative path.")] = {}
    check: Annotated[bool, Meta(description="Only check: time, store and publish nothing.")] = False
    request_id: Annotated[str, Meta(max_length=100, description="Sending the same one again adds no submission.")] = ""


def parse(body: bytes, limits: Limits) -> Upload:
    """The parser holds the interpreter, so a body with too many strings is refused by counting its quotes."""
    strings = (body.count(b'"') - body.count(b'\\"')) // 2
    if strings > 2 * (limits.files + len(Upload.__struct_fields__)):
        raise Refusal(413, f"past the limit of {limits.files} files")
    try:
        return msgspec.json.decode(body, type=Upload)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal(422, f"not an upload: {str(error)[:200]}") from None


def require_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w .+-]{0,59}", name) or len(name.encode()) > LONGEST_PATH:
        raise Refusal(422, f"{name[:80]!r}: an entry's name is up to 60 letters, digits, spaces and any of _ . + -")


def decoded(upload: Upload) -> dict[str, bytes]:
    try:
        files = {name: text.encode() for name, text in upload.files.items()}
        return files | {name: base64.b64decode(text, validate=True) for name, text in upload.binary_files.items()}
    except ValueError as error:
        raise Refusal(422, f"a file is neither text nor base64: {error}") from None


def require_solution(files: Mapping[str, bytes], limits: Limits) -> None:
    limits.require_room_for(len(files), sum(map(len, files.values())))
    for name in files:
        parts = name.split("/")
        plain = name.isprintable() and "\\" not in name and all(part and not part.startswith(".") for part in parts)
        if not plain:
            raise Refusal(422, f"the path {name[:80]!r} is hidden, or leaves the folder")
        if len(name.encode()) > LONGEST_PATH or len(parts) > DEEPEST_PATH:
            raise Refusal(422, f"the path {name[:80]!r} is past {LONGEST_PATH} bytes or {DEEPEST_PATH} levels")
        if any(str(parent) in files for parent in PurePosixPath(name).parents) or parts[:-1][:1] == ["solution.yaml"]:
            raise Refusal(422, f"the path {name!r} takes a file for a folder")
    if "run.py" not in files:
        raise Refusal(422, "there is no run.py")


def manifest(space: Workspace, problem: str, owner: str, given: bytes | None) -> bytes:
    """The entry's solution.yaml. Its author is the token's name, whatever the upload says."""
    with tempfile.TemporaryDirectory(prefix="kernel-arena-") as folder:
        if given is not None:
            Path(folder, "solution.yaml").write_bytes(given)
        try:
            space.problem(problem)
            own = solution.load(Path(folder))
        except UsageError as error:
            raise Refusal(422, str(error).replace(f"{folder}/", "")) from None
    if own.problem not in (None, problem):
        raise Refusal(422, f"solution.yaml: it solves {own.problem[:80]!r}, not {problem!r}")
    fields = {"problem": problem, "author": owner, "description": own.description[:500]}
    needs = {"devices": list(own.devices), "requires": list(own.requires)}
    return yaml.safe_dump(fields | needs | ({"parameters": own.parameters} if own.parameters else {})).encode()
