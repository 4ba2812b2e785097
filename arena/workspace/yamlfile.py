"""Strict YAML. Scalars stay text until a schema types them, so `off` and `1e-6` cannot mislead."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from arena.outcomes.errors import UsageError, unknown

MAX_BYTES = 256 << 10
MAX_DEPTH = 16
MAX_VALUES = 100_000  # with aliases expanded

Schema = TypeVar("Schema", bound=msgspec.Struct)


def read(path: Path, schema: type[Schema]) -> Schema:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"larger than the limit of {MAX_BYTES >> 10} KiB")
        document = parse(data)
        if not isinstance(document, dict):
            raise ValueError("expected lines of `key: value`")
        for key in document:
            if key not in schema.__struct_fields__:
                raise ValueError(unknown("key", key, schema.__struct_fields__))
        given = {key: value for key, value in document.items() if value is not None}
        return msgspec.convert(given, schema, strict=False)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        # The line is quoted because the cause is often invisible: a tab, or a no-break space.
        quoted = [f"in {line.decode(errors='replace')[:60]!r}" for line in data.splitlines()[number : number + 1]]
        causes = filter(None, [error.context, error.problem, *quoted])
        raise UsageError(f"{path}, line {number + 1}: {', '.join(causes)}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path}: not UTF-8 text ({error.reason} at position {error.position})") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {error}") from None


def parse(data: bytes) -> Any:
    """Nested dicts and lists of strings and None."""
    events = yaml.parse(data, yaml.CBaseLoader)
    document = None
    for count, start in enumerate(event for event in events if isinstance(event, yaml.DocumentStartEvent)):
        if count:
            raise _yaml_error("a second document", start)
        document = _Builder(events).value(next(events), 0)
    return document


def literal(value: Any) -> Any:
    """Types a value that has no schema: numbers and true or false by their look, the rest as text."""
    if isinstance(value, list):
        return [literal(item) for item in value]
    if isinstance(value, dict):
        return {key: literal(item) for key, item in value.items()}
    if value is None:
        return None
    word = value.lower()
    if word in ("on", "off", "yes", "no"):
        raise ValueError(f"{value!r} could be a flag or a word; write true, false or another word")
    if word in ("true", "false"):
        return word == "true"
    if re.fullmatch(r"[-+]?\d+(_\d+)*", word):
        if not -(1 << 63) <= int(word) < 1 << 64:
            raise ValueError(f"{value} does not fit in 64 bits")
        return int(word)
    if re.fullmatch(r"[-+]?\.(inf|nan)", word):
        return float(word.replace(".", ""))
    return float(word) if re.fullmatch(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?", word) else value


def _yaml_error(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self.events = events
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, size and height
        self.size = self.deepest = 0

    def value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _yaml_error(unknown("anchor", str(event.anchor), self.anchors), event)
            value, size, height = self.anchors[event.anchor]
            self.count(event, size, depth + height)
            return value
        if event.tag:
            raise _yaml_error(f"tags such as {event.tag!r} are not supported", event)
        size_before, deepest_before, self.deepest = self.size, self.deepest, 0
        self.count(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = None if not event.style and event.value.lower() in ("", "~", "null") else event.value
            event.value.encode()  # refuses an escaped half of a surrogate pair
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self.items()]
        else:
            value = self.mapping(depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size_before, self.deepest - depth
        self.deepest = max(self.deepest, deepest_before)
        return value

    def count(self, event: Any, size: int, depth: int) -> None:
        self.size, self.deepest = self.size + size, max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise _yaml_error(f"nested deeper than the limit of {MAX_DEPTH}", event)
        if self.size > MAX_VALUES:
            raise _yaml_error(f"more than the limit of {MAX_VALUES} values", event)

    def items(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, depth: int) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for event in self.items():
            key = self.value(event, depth)
            if not isinstance(key, str):
                raise _yaml_error("a key must be a name", event)
            if key in entries:
                raise _yaml_error(f"duplicate key {key!r}", event)
            entries[key] = self.value(next(self.events), depth)
            if key == "<<" and not isinstance(entries[key], dict):
                raise _yaml_error("`<<` merges one mapping", event)
        return entries.pop("<<", {}) | entries
