"""A solution's folder, or its single file, and what its solution.yaml says."""

import math
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from importlib import metadata
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import islice
from pathlib import Path, PurePath
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from arena.outcomes.errors import UsageError, unknown
from arena.outcomes.result import Setting, Settings
from arena.workspace import yamlfile

DEVICES = ("cpu", "cuda")
MAX_FILES = 10_000
MAX_BYTES = 256 << 20
MAX_COMBINATIONS = 64


class Manifest(Struct, frozen=True):
    problem: str
    author: str = ""
    description: str = ""
    devices: str | tuple[str, ...] = DEVICES
    requires: str | tuple[str, ...] = ()
    backend: Literal["cuda", "triton", "torch"] | None = None  # of the library, if run.py does no more than name it
    parameters: dict[str, list[str]] = {}  # keywords of its `run`, each with the values to try


class Solution(Struct, frozen=True):
    name: str
    folder: str  # or its one file
    path: str | None  # how results find it again; None for a solution of the workspace
    problem: str | None
    author: str = ""
    description: str = ""
    devices: tuple[str, ...] = DEVICES
    requires: tuple[str, ...] = ()
    fault: str = ""  # why its solution.yaml cannot be read
    backend: str | None = None
    parameters: dict[str, list[Setting]] = {}
    chosen: Settings = {}  # a value for each

    @property
    def source(self) -> str:
        return self.path or self.name


def entry_file(folder: str | Path) -> Path:
    return Path(folder) if os.path.isfile(folder) else Path(folder, "run.py")


def require_text(path: Path) -> None:
    """Results and messages are UTF-8."""
    if any("\ud800" <= character <= "\udfff" for character in str(path)):
        raise UsageError(f"{os.fsencode(path).decode(errors='backslashreplace')}: its name is not UTF-8; rename it")


def broken(folder: Path, error: UsageError) -> Solution:
    """With its problem, if a line still names one, so that it can fail there."""
    named = None
    with suppress(OSError, UsageError), (folder / "solution.yaml").open(encoding="utf-8-sig", errors="replace") as file:
        require_text(folder)
        named = re.search(r"(?m)^problem: *[\"']?([\w.-]+)", file.read(yamlfile.MAX_BYTES))
    return Solution(folder.name, str(folder), None, named[1] if named else None, fault=str(error))


def load(folder: Path, path: str | None = None) -> Solution:
    require_text(folder)
    file = folder / "solution.yaml"
    if not file.exists():
        return Solution(folder.name, str(folder), path, None)
    manifest = yamlfile.read(file, Manifest)
    devices = tuple(device.lower() for device in _listed(manifest.devices))
    for device in devices:
        if device not in DEVICES:
            raise UsageError(f"{file}: devices: {unknown('device', device, DEVICES)}")
    requires = _listed(manifest.requires)
    for module in requires:
        if not all(part.isidentifier() for part in module.split(".")):
            raise UsageError(f"{file}: requires: {module!r} is not a module name, as `import` takes it")
    for name, values in manifest.parameters.items():
        if not name.isidentifier() or not values:
            raise UsageError(f"{file}: parameters: {name!r} must be a Python name with a list of values")
    if math.prod(map(len, manifest.parameters.values())) > MAX_COMBINATIONS:
        raise UsageError(f"{file}: parameters: past the limit of {MAX_COMBINATIONS} combinations")
    try:
        parameters = yamlfile.literal(manifest.parameters)
    except ValueError as error:
        raise UsageError(f"{file}: parameters: {error}") from None
    firsts = {name: values[0] for name, values in parameters.items()}
    about = manifest.problem, manifest.author, manifest.description
    return Solution(folder.name, str(folder), path, *about, devices, requires, "", manifest.backend, parameters, firsts)


def _listed(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def files_in(folder: Path) -> list[Path]:
    """Every visible file but solution.yaml: a new description must not clear a verdict."""
    if folder.is_file():
        return [folder]
    files: list[Path] = []
    size, visited = 0, set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        unseen = [name for name in folders if os.path.realpath(Path(parent, name)) not in visited]  # links can loop
        folders[:] = [name for name in unseen if not name.startswith(".") and name != "__pycache__"]
        found = [Path(parent, name) for name in names if not name.startswith(".") and name != "solution.yaml"]
        files += (found := [file for file in found if os.path.isfile(file)])
        size += sum(file.stat().st_size for file in found)
        if len(files) > MAX_FILES or size > MAX_BYTES:
            raise UsageError(f"{folder}: past the limit of {MAX_FILES} files or {MAX_BYTES >> 20} MiB")
    return sorted(files)


def named_files(folder: Path) -> dict[str, Path]:
    """By relative path. A single file is a run.py."""
    return {"run.py" if file == folder else str(file.relative_to(folder)): file for file in files_in(folder)}


def missing_module(solution: Solution) -> str | None:
    return next((module for module in solution.requires if not _is_installed(module)), None)


@lru_cache(256)
def required_versions(modules: tuple[str, ...]) -> dict[str, str]:
    """Of the packages that are named after these modules."""
    names = [module.partition(".")[0] + ending for module in modules[:16] for ending in ("", "-python")]
    return {name: found.version for name in names for found in islice(metadata.distributions(name=name), 1)}


def _is_installed(module: str) -> bool:
    """Imports nothing: `find_spec` on a dotted name would run its parents, which a stranger may have named."""
    top, *parts = module.split(".")
    if module in sys.modules:
        return True
    spec = find_spec(top)
    for part in parts:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return spec is not None


def labels(places: Iterable[str]) -> dict[str, str]:
    """For each name or path, its shortest ending that tells it from the others."""
    parts = {place: tuple(place.split("/")) for place in places}
    uses = Counter(path[start:] for path in parts.values() for start in range(len(path)))

    def label(place: str) -> str:
        endings = (parts[place][start:] for start in reversed(range(len(parts[place]))))
        return next((str(PurePath(*ending)) for ending in endings if uses[ending] == 1 and ending[0] != "."), place)

    return {place: label(place) for place in parts}


def within_limits(solution: Solution) -> Solution:
    """The solution, with a fault if its folder is too large."""
    try:
        files_in(Path(solution.folder))
    except UsageError as error:
        return replace(solution, fault=str(error))
    return solution
