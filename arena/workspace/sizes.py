"""Sizes such as `batch_size + 1`, `heads * width / 2` and `ceil(vocab_size / 32)`."""

import math
import operator
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from typing import Any

MAX_TOKENS = 64

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_TOKEN = re.compile(r"ceil\s*\(|[-+*/()]|[^-+*/()\s]+")


def normalised(text: str) -> str:
    """With one space around each operator. Raises ValueError if it is no size."""
    _postfix(text)
    return "".join(f" {token} " if token in _OPERATORS else token for token in _tokens(text))


def names(text: str) -> list[str]:
    return [token for token in _postfix(text) if token.isidentifier()]


def value(text: str, known: Mapping[str, Any]) -> int:
    """A division must be exact, unless `ceil` rounds it."""
    found = known[text] if text in known else fraction(text, known)
    if found < 0 or found % 1:
        where = ", ".join(f"{name} = {known[name]}" for name in names(text))
        raise ValueError(f"the size {text} is {found}{f' with {where}' * bool(where)}, and must be a whole number")
    return int(found)


def fraction(text: str, known: Mapping[str, Any]) -> Fraction:
    stack: list[Fraction] = []
    for token in _postfix(text):
        if token == "ceil(":
            stack.append(Fraction(math.ceil(stack.pop())))
        elif token in _OPERATORS:
            right, left = stack.pop(), stack.pop()
            if token == "/" and not right:
                raise ValueError(f"the size {text} divides by 0")
            stack.append(_OPERATORS[token](left, right))
        else:
            stack.append(Fraction(int(token) if token.isdecimal() else known[token]))
    return stack[0]


def solved(text: str, size: int, known: Mapping[str, Any]) -> dict[str, int]:
    """The value of the one unknown name that gives this size, if the size tells it."""
    unknown = [name for name in names(text) if known.get(name) is None]
    if len(unknown) != 1 or "ceil(" in text:
        return {}
    at_1, at_2 = (fraction(text, {**known, unknown[0]: trial}) for trial in (1, 2))
    root = 1 + (size - at_1) / (at_2 - at_1) if at_1 != at_2 else -1
    return {unknown[0]: int(root)} if root >= 0 and not root % 1 else {}


def _tokens(text: str) -> list[str]:
    return ["".join(token.split()) for token in _TOKEN.findall(text)]


@cache
def _postfix(text: str) -> tuple[str, ...]:
    """Python's parser would refuse an axis that is named like a keyword."""
    rest, ordered = _tokens(text)[::-1], []
    refusal = ValueError(f"{text.strip()!r} is not a size; a size is made of axes, numbers, + - * / and ceil(...)")

    def chain(symbols: tuple[str, ...]) -> None:
        operand = factor if "*" in symbols else lambda: chain(("*", "/"))
        operand()
        while rest and rest[-1] in symbols:
            symbol = rest.pop()
            operand()
            ordered.append(symbol)

    def factor() -> None:
        token = rest.pop() if rest else ""
        if token.endswith("("):
            chain(("+", "-"))
            if not rest or rest.pop() != ")":
                raise refusal
        elif not (token.isdecimal() or token.isidentifier()):
            raise refusal
        if token != "(":
            ordered.append(token)

    if len(rest) > MAX_TOKENS:
        raise ValueError(f"a size is past the limit of {MAX_TOKENS} names, numbers and signs")
    chain(("+", "-"))
    if rest:
        raise refusal
    return tuple(ordered)
