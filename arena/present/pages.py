"""What the report's pages and the server's share: the templates, and their filters."""

import re
import shlex
from typing import Any

import jinja2
from markupsafe import Markup

from arena.present import charts, failures, sources, statement, text
from arena.present.origins import Repository


def environment(repository: Repository, served: bool, *more_packages: str) -> jinja2.Environment:
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package) for package in ("arena.present", *more_packages)])
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, finalize=_printable)
    pages.globals.update(text=text, failures=failures, sources=sources, statement=statement)
    pages.globals.update(served=served, repository=repository)
    pages.filters.update(code=_with_code, figure=_figure, shell=shlex.quote, name=_breakable)
    return pages


def inline(svg: str, title: str) -> Markup:
    """In the page's theme and font. matplotlib has escaped the text, so only the attributes are changed."""

    def themed(style: re.Match[str]) -> str:
        coloured = style[0].replace(charts.INK, "var(--ink)").replace(charts.PAPER, "none")
        return re.sub(r"'DejaVu Sans'(, sans-serif)?", "system-ui, sans-serif", coloured)

    body = re.sub(r'<[^>]*?style="[^"]*"', themed, re.sub(r' id="(?![mp][0-9a-f]{10}")[^"]*"(?=[^<]*>)', "", svg))
    return Markup('<figure role="img" aria-label="{}">{}</figure>').format(text.one_line(title), Markup(body))


def _printable(value: Any) -> Any:
    return text.printable(value) if type(value) is str else value


def _with_code(words: str) -> Markup:
    parts = re.split(r"`([^`\n]+)`", text.printable(words))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else p for n, p in enumerate(parts))


def _breakable(name: str) -> Markup:
    """A line may end after its separators, so that no word has to break."""
    return Markup("<wbr>").join(re.findall(r"[^_/]*[_/]+|[^_/]+", text.printable(name)))


def _figure(value: float | None, form: str = "") -> str:
    return "-" if value is None or value != value else format(value, form) if form else text.microseconds(value)
