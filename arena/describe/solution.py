"""A solution folder and what its solution.yaml says."""

from collections import Counter
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path, PurePath

from msgspec import Struct

from arena.describe import yamlfile
from arena.errors import UsageError, unknown

DEVICES = ("cpu", "cuda")


class Manifest(Struct, frozen=True):
    problem: str
    author: str = ""
    description: str = ""
    devices: str | tuple[str, ...] = DEVICES
    requires: str | tuple[str, ...] = ()


class Solution(Struct, frozen=True):
    name: str
    folder: str
    path: str | None  # how results find it again; None for a solution of the workspace
    problem: str | None
    author: str = ""
    description: str = ""
    devices: tuple[str, ...] = DEVICES
    requires: tuple[str, ...] = ()


def load(folder: Path, path: str | None = None) -> Solution:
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
    return Solution(
        folder.name, str(folder), path, manifest.problem, manifest.author, manifest.description, devices, requires
    )


def _listed(value: str | tuple[str, ...]) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else value


def missing_module(solution: Solution) -> str | None:
    for module in solution.requires:
        try:
            if find_spec(module) is None:
                return module
        except ModuleNotFoundError:  # its parent is missing
            return module
    return None


def labels(places: Iterable[str]) -> dict[str, str]:
    """For each name or path, its shortest ending that tells it from the others."""
    parts = {place: tuple(place.split("/")) for place in places}
    uses = Counter(path[start:] for path in parts.values() for start in range(len(path)))

    def label(place: str) -> str:
        endings = (parts[place][start:] for start in reversed(range(len(parts[place]))))
        return next((str(PurePath(*ending)) for ending in endings if uses[ending] == 1 and ending[0] != "."), place)

    return {place: label(place) for place in parts}
