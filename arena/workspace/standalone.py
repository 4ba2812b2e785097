"""A reference's `run` as one module that needs neither its siblings nor the arena."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tokenize import open as open_source
from typing import Any

from arena.outcomes.errors import UsageError


def source(reference: Path) -> str:
    """Only the statements that `run` needs, in their order, with those of siblings in place of their import."""
    kept = list(dict.fromkeys(_statements(reference, {"run"}, (reference,))))
    imports = [text for text in kept if text.startswith(("import ", "from "))]
    imports.sort(key=lambda text: "__future__" not in text)
    rest = [text for text in kept if text not in imports]
    return "\n\n\n".join(filter(None, ["\n".join(imports), *rest])) + "\n"


def with_imports(module: Path) -> list[Path]:
    """The module, and every one that it imports relatively."""
    files = [module]
    for file in files:
        for node in ast.walk(_parsed(file)[1]):
            if isinstance(node, ast.ImportFrom) and 0 < node.level <= len(file.parents):
                base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                places = [base, *(base / name.name for name in node.names)]
                found = [path for place in places for path in (place / "__init__.py", Path(f"{place}.py"))]
                files += [path for path in found if path.is_file() and path not in files]
    return files


def parameters(reference: Path) -> dict[str, Any]:
    """Those of its `make_inputs`, each with its default if that is a plain value."""
    nodes = (node for file in with_imports(reference) for node in _parsed(file)[1].body)
    function = next((n for n in nodes if isinstance(n, ast.FunctionDef) and n.name == "make_inputs"), None)
    if function is None:
        return {}
    given = function.args
    found: dict[str, Any] = dict.fromkeys(argument.arg for argument in [*given.args[1:], *given.kwonlyargs])
    last = zip(reversed(given.args), reversed(given.defaults), strict=False)
    for argument, default in [*last, *zip(given.kwonlyargs, given.kw_defaults, strict=True)]:
        with suppress(ValueError):
            found[argument.arg] = default and ast.literal_eval(default)
    return {name: None if isinstance(value, tuple) else value for name, value in found.items()}


def plans(run_file: Path) -> bool:
    """Whether a solution defines `make_run` in place of `run`."""
    try:
        bound = {name for node in _parsed(run_file)[1].body for name in _binds(node)}
    except UsageError:  # its verdict will say so
        return False
    return "make_run" in bound and "run" not in bound


def _parsed(file: Path) -> tuple[str, ast.Module]:
    try:
        with open_source(file) as opened:
            text = opened.read()
        return text, ast.parse(text)
    except (OSError, SyntaxError, ValueError) as error:
        raise UsageError(f"{file}: {error}") from None


def _statements(file: Path, wanted: set[str], importers: tuple[Path, ...]) -> Iterator[str]:
    text, tree = _parsed(file)
    body = [node for node in tree.body if not _is_docstring_or_main(node)]

    def needed() -> list[ast.stmt]:
        return [node for node in body if not _binds(node) or _binds(node) & wanted or _is_future(node)]

    while used := {n.id for node in needed() for n in ast.walk(node) if isinstance(n, ast.Name)} - wanted:
        wanted = wanted | used
    for node in needed():
        if isinstance(node, ast.ImportFrom) and not _is_future(node):
            node.names = [name for name in node.names if (name.asname or name.name) in wanted | {"*"}]
        if isinstance(node, ast.ImportFrom) and node.level:
            sibling = file.with_name(f"{node.module}.py")
            if not node.module or sibling in importers or any(n.asname or n.name == "*" for n in node.names):
                raise UsageError(f"{file}, line {node.lineno}: only `from .sibling import name` can be made one file")
            yield from _statements(sibling, {name.name for name in node.names}, (*importers, sibling))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield ast.unparse(node)
        else:
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
            yield "\n".join(text.split("\n")[first - 1 : node.end_lineno])


def _binds(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(name.asname or name.name).partition(".")[0] for name in node.names} - {"*"}
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def _is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def _is_docstring_or_main(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return "__name__" in ast.unparse(node.test)
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
