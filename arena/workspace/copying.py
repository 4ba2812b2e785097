"""The files of a solution's copy. A built-in solution only names a backend, so its copy gets that backend."""

import ast
import re
from pathlib import Path

from arena.workspace import solution
from arena.workspace.staleness import LIBRARY

_RELATIVE_IMPORT = re.compile(r"^from (\.\.?)((?:\w+\.)?)(\w+) import ", re.MULTILINE)
_CUDA_FILE = re.compile(r'(?:with_name\(|#include )"(\w+\.cuh?)"')
_NAMING_A_BACKEND = 'from arena.kernels import {0}\n\nrun = {0}.using("{1}")\n'
_RUN = """

def run({parameters}):
    call = SimpleNamespace(**locals())
    return {execute}(call)
"""


def own_files(folder: Path) -> dict[str, bytes]:
    """Everything but solution.yaml, by relative path."""
    return {name: file.read_bytes() for name, file in solution.named_files(folder).items()}


def files_of(folder: Path) -> dict[str, bytes]:
    own, stated = own_files(folder), solution.load(folder)
    naming = _NAMING_A_BACKEND.format(stated.problem, stated.backend).encode()
    if own.keys() != {"run.py"} or own["run.py"].replace(b"\r\n", b"\n") != naming:
        return own
    for file in LIBRARY.glob("*/__init__.py"):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef) and node.name == stated.problem:
                texts = _flattened(file.with_name(f"{stated.backend}_backend.py"))
                texts["run.py"] = _with_run(texts["run.py"], node.args)
                return {name: text.encode() for name, text in texts.items()}
    return own


def _flattened(backend: Path) -> dict[str, str]:
    """The backend as run.py, beside every module, kernel and header that it needs."""
    files, texts = [backend], {}
    for file in files:
        text = file.read_text()
        imports = _RELATIVE_IMPORT.findall(text)
        needed = [file.parents[len(dots) - 1] / package[:-1] / f"{name}.py" for dots, package, name in imports]
        for name in _CUDA_FILE.findall(text):
            needed.append(file.with_name(name) if file.with_name(name).is_file() else LIBRARY / "include" / name)
        files += [other for other in dict.fromkeys(needed) if other not in files]
        texts["run.py" if file == backend else file.name] = _RELATIVE_IMPORT.sub(r"from .\3 import ", text)
    return texts


def _with_run(text: str, declared: ast.arguments) -> str:
    for parameter in *declared.args, *declared.kwonlyargs:
        parameter.annotation = None
    run = _RUN.format(parameters=ast.unparse(declared), execute="plan(call)" if "\ndef plan(" in text else "execute")
    return text.replace("from typing import", "from types import SimpleNamespace\nfrom typing import", 1) + run
