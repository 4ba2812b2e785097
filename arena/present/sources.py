"""Source code for a page, highlighted."""

import hashlib
import signal
import time
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, NoReturn

import pygments
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from arena.outcomes.errors import UsageError
from arena.present.text import printable
from arena.workspace import copying

MOST_BYTES, MOST_HIGHLIGHTED_BYTES = 8 << 20, 400_000  # of one solution
HIGHLIGHT_SECONDS = 2  # of one solution: a lexer's regular expressions can take minutes on hostile text

# Any other file of a local solution may be private.
_LANGUAGES = {".py": "python", ".pyi": "python", ".yaml": "yaml", ".yml": "yaml", ".cu": "cuda", ".cuh": "cuda"}
_LANGUAGES |= dict.fromkeys([".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc", ".inl"], "cpp")
_LANGUAGES |= dict.fromkeys([".ptx", ".s", ".sass", ".mlir", ".ttir", ".ttgir", ".ll", ".pyx", ".cmake"], "text")


class Source(NamedTuple):
    """Every file of a solution is in one or the other."""

    shown: dict[str, Markup]  # run.py comes first
    withheld: dict[str, str]  # with the reason


def of_solution(folder: Path, published: bool) -> Source | None:
    """An upload is `published` whole. For a built-in solution, run.py is the library's code that it names."""
    try:
        contents = copying.own_files(folder) if published else copying.files_of(folder)
    except (UsageError, OSError):
        return None
    found, size, deadline = Source({}, {}), 0, time.process_time() + HIGHLIGHT_SECONDS
    for name in sorted(contents, key=lambda name: name != "run.py"):
        data, is_code = contents[name], Path(name).suffix.lower() in _LANGUAGES
        if not is_code and (b"\0" in data or not published):
            why = "data"
        elif size + len(data) > MOST_BYTES:
            why = "too large"
        else:
            size, text = size + len(data), data.decode("utf-8-sig", "replace")
            affordable = size <= MOST_HIGHLIGHTED_BYTES and time.process_time() < deadline
            found.shown[name] = highlighted(name, text) if affordable else escape(_plain(text))
            continue
        found.withheld[name] = (
            f"{why}, {len(data):,} bytes" + f", SHA-256 {hashlib.sha256(data).hexdigest()}" * published
        )
    return found


@lru_cache(1024)
def highlighted(name: str, source: str) -> Markup:
    lexer = get_lexer_by_name(_LANGUAGES.get(Path(name).suffix.lower(), "text"))
    signal.signal(signal.SIGVTALRM, _give_up)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, HIGHLIGHT_SECONDS)
        try:
            return Markup(pygments.highlight(_plain(source), lexer, _formatter()))
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except TimeoutError:
        return escape(_plain(source))


def _give_up(*_: object) -> NoReturn:
    raise TimeoutError


def _plain(source: str) -> str:
    return printable(source.replace("\r\n", "\n").expandtabs(4))


@cache
def style() -> Markup:
    light, dark = (
        "\n".join(HtmlFormatter(style=name).get_token_style_defs("pre")) for name in ("default", "github-dark")
    )
    return Markup(
        f"@media not (prefers-color-scheme: dark) {{{light}}}\n@media (prefers-color-scheme: dark) {{{dark}}}"
    )


@cache
def _formatter() -> HtmlFormatter:
    return HtmlFormatter(nowrap=True)
