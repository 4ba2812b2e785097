"""Source code for a page, highlighted."""

from functools import cache, lru_cache
from pathlib import Path

import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from arena.describe import copying
from arena.errors import UsageError
from arena.present.text import printable

MOST_LETTERS, MOST_HIGHLIGHTED, MOST_FILES = 200_000, 60_000, 40

# Any other file may be data, or private.
_LANGUAGES = {".py": "python", ".yaml": "yaml", ".yml": "yaml", ".cu": "cuda", ".cuh": "cuda", ".ptx": "text"}
_LANGUAGES |= dict.fromkeys([".c", ".cc", ".cpp", ".h", ".hpp"], "cpp")


def of_solution(folder: Path) -> dict[str, Markup]:
    """run.py comes first. For a house solution it is the form of the library that it names."""
    try:
        contents = copying.files_of(folder)
    except (UsageError, OSError):
        return {}
    names = sorted((name for name in contents if Path(name).suffix in _LANGUAGES), key=lambda name: name != "run.py")
    return {name: highlighted(name, contents[name].decode("utf-8-sig", "replace")) for name in names[:MOST_FILES]}


@lru_cache(1024)
def highlighted(name: str, source: str) -> Markup:
    shown = printable(source[:MOST_LETTERS].replace("\r\n", "\n").expandtabs(4))
    shown += "\n[the rest is left out]" * (len(source) > MOST_LETTERS)
    language = _LANGUAGES.get(Path(name).suffix.lower(), "text") if len(shown) <= MOST_HIGHLIGHTED else "text"
    return Markup(pygments.highlight(shown, get_lexer_by_name(language), _formatter()))


def style() -> Markup:
    return Markup("\n".join(_formatter().get_token_style_defs("pre")))


@cache
def _formatter() -> HtmlFormatter:
    return HtmlFormatter(nowrap=True)
