"""Imports a file by path, with its folder as a package and without bytecode caches.

A cache is keyed on size and whole seconds, so a file rewritten quickly would run its old code.
"""

import importlib
import itertools
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType

_PREFIX = "_arena_loaded_"
_numbers = itertools.count()


class _SourceOnly(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _SourceOnly(name, spec.loader.path)
        return spec


def import_file(file: Path, links: Path | None = None) -> ModuleType:
    """A link in the folder `links` lets a spawned process import the package too."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    package = ModuleType(f"{_PREFIX}{next(_numbers)}")
    package.__path__ = [str(file.parent)]
    sys.modules[package.__name__] = package
    if links:
        with suppress(FileExistsError):
            (links / package.__name__).symlink_to(file.parent)
        sys.path.append(str(links))
    importlib.invalidate_caches()
    if "." in file.stem:  # an import would take it for a subpackage
        name = f"{package.__name__}.run"
        module = sys.modules[name] = module_from_spec(ModuleSpec(name, loader := _SourceOnly(name, str(file))))
        module.__file__ = str(file)
        loader.exec_module(module)
        return module
    return importlib.import_module(f"{package.__name__}.{file.stem}")


def import_solution(reference: ModuleType, file: Path, links: Path | None = None) -> ModuleType:
    """While it loads, it can import those modules by name that the reference lists in `MODULES`."""
    lent = getattr(reference, "MODULES", {})
    displaced = {name: sys.modules[name] for name in lent if name in sys.modules}
    sys.modules.update(lent)
    try:
        return import_file(file, links)
    finally:
        for name in lent:
            sys.modules.pop(name, None)
        sys.modules.update(displaced)
