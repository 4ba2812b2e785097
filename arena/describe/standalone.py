"""A reference's `run` as one module that needs neither its siblings nor the arena."""

import ast
from collections.abc import Iterator
from pathlib import Path
from tokenize import open as open_source

from arena.errors import UsageError


def source(reference: Path) -> str:
    """Only the statements that `run` needs, in their order, with those of siblings in place of their import."""
    kept = list(dict.fromkeys(_statements(reference, {"run"}, (reference,))))
    imports = [text for text in kept if text.startswith(("import ", "from "))]
    imports.sort(key=lambda text: "__future__" not in text)
    rest = [text for text in kept if text not in imports]
    return "\n\n\n".join(filter(None, ["\n".join(imports), *rest])) + "\n"


def _statements(file: Path, wanted: set[str], importers: tuple[Path, ...]) -> Iterator[str]:
    try:
        with open_source(file) as opened:
            text = opened.read()
        body = [node for node in ast.parse(text).body if not _is_docstring_or_main(node)]
    except (OSError, SyntaxError, UnicodeError) as error:
        raise UsageError(f"{file}: {error}") from None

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
