"""Where a reader gets things: the repository, and the package behind a rival's entry."""

import re
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from arena.boards.ranking import Entry
from arena.outcomes.errors import UsageError
from arena.workspace import solution
from arena.workspace.catalog import BUILTIN
from arena.workspace.staleness import ADAPTERS

_ADDRESS = re.compile(r"(?:(https?|ssh|git)://(?:[^/]*@)?|\w+@)(\w[\w.-]*)(:\d+(?=/))?[:/](\w[\w.~+/-]*?)(?:\.git)?/?")


class Repository(NamedTuple):
    address: str | None
    folder: str  # of the workspace, from where `git clone` was run
    holds_arena: bool


class Package(NamedTuple):
    name: str
    version: str | None  # that was measured, if the record holds it
    requirement: str
    extra: str


def repository(workspace: Path, given: str | None) -> Repository:
    """By default the remote `origin`. Neither a password nor a path of this machine is ever shown."""
    found = _ADDRESS.fullmatch(given or _git(workspace, "remote", "get-url", "origin"))
    if given and not found:
        raise UsageError(f"--repository {given}: expected an address such as https://example.org/team/arena")
    if not found:
        return Repository(None, "", workspace == BUILTIN)
    scheme, host, port, path = found.groups(default="")
    start = f"{scheme}://{host}{port}" if scheme.startswith("http") else f"https://{host}"
    folder = Path(Path(path).name, _git(workspace, "rev-parse", "--show-prefix"))
    return Repository(f"{start}/{path}", str(folder), workspace == BUILTIN)


def _git(folder: Path, *words: str) -> str:
    try:
        return subprocess.run(["git", "-C", folder, *words], capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""


def packages(entry: Entry, folder: Path) -> list[Package]:
    """Those that it requires, and that one of our extras installs."""
    try:
        modules = {module.partition(".")[0] for module in solution.load(folder).requires}
    except UsageError:
        return []
    fitting = [own for own in _extras() if own[0].removesuffix("-python") in modules and own[2] not in ("test", "lint")]
    by_name = {own[0]: own for own in sorted(fitting, key=lambda own: entry.solution.startswith(own[2]))}
    versions = entry.newest.versions
    return [Package(name, versions.get(name), needed, extra) for name, needed, extra in by_name.values()]


@cache
def _extras() -> list[tuple[str, str, str]]:
    """A package's name, the whole requirement, and the extra."""
    lines = [line for own in metadata.distributions(name="kernel-arena") for line in own.requires or ()]
    found = (re.fullmatch(r"(([\w.-]+)[^;]*); extra == .([\w-]+).", line) for line in lines)
    return [(own[2], own[1].strip(), own[3]) for own in found if own]


def adapters(entry: Entry) -> dict[str, str]:
    """The shared code that its runs used."""
    own = [
        file
        for file in sorted(ADAPTERS.glob("[!_]*.py"))
        if any(f"adapters:{file.name}" in r.files for r in entry.results.values())
    ]
    return {f"arena/adapters/{file.name}": file.read_text() for file in own}
