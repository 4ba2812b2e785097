"""The files of a solution's copy. A house solution only names a form of the library, so its copy gets that form."""

import ast
import re
from pathlib import Path

from arena.describe.solution import named_files
from arena.describe.staleness import LIBRARY, house_form

_RELATIVE_IMPORT = re.compile(r"^from (\.\.?)(\w+) import ", re.MULTILINE)
_CUDA_FILE = re.compile(r'(?:with_name\(|#include )"(\w+\.cuh?)"')


def own_files(folder: Path) -> dict[str, bytes]:
    """Everything but solution.yaml, by relative path."""
    return {name: file.read_bytes() for name, file in named_files(folder).items()}


def files_of(folder: Path) -> dict[str, bytes]:
    own = own_files(folder)
    if own.keys() == {"run.py"} and (house := house_form(folder)):
        return own | {name: text.encode() for name, text in _flattened(*house).items()}
    return own


def _flattened(form: Path, function: str) -> dict[str, str]:
    """The form as run.py, beside every module, kernel and header that it needs."""
    files, texts = [form], {}
    for file in files:
        text = file.read_text()
        needed = [file.parents[len(dots) - 1] / f"{name}.py" for dots, name in _RELATIVE_IMPORT.findall(text)]
        for name in _CUDA_FILE.findall(text):
            needed.append(file.with_name(name) if file.with_name(name).is_file() else LIBRARY / "include" / name)
        files += [other for other in dict.fromkeys(needed) if other not in files]
        texts[file.name] = _RELATIVE_IMPORT.sub(r"from .\2 import ", text)
    return {"run.py": _only(texts.pop(form.name), function), **texts}


def _only(text: str, function: str) -> str:
    """Renames a function to `run`, and drops the functions that it does not need."""
    defined = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
    needed = [function]
    for name in needed:
        used = {node.id for node in ast.walk(defined[name]) if isinstance(node, ast.Name)}
        needed += sorted(used & defined.keys() - set(needed))
    lines = text.split("\n")
    for name, node in reversed(defined.items()):
        if name not in needed:
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            del lines[first - 3 : node.end_lineno]  # with the two blank lines before it
    return "\n".join(lines).replace(f"def {function}(", "def run(")
