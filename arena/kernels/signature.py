"""A kernel's declared parameters, and a proof at compile time that its C signature agrees with them."""

import re
from numbers import Integral, Real
from typing import NamedTuple

import numpy
import torch

# For each scalar type: its format for `struct`, what Python may pass, and its code in the proof.
_WHOLE, _ANY = (int, Integral), (float, Real)  # the built-in type first, since abstract ones are slow to test
_SCALARS = {
    "bool": ("?7x", (*_WHOLE, numpy.bool_), 1),
    "int32": ("i4x", _WHOLE, 4),
    "uint32": ("I4x", _WHOLE, 4),
    "int64": ("q", _WHOLE, 8),
    "uint64": ("Q", _WHOLE, 8),
    "float32": ("f4x", _ANY, -4),
    "float64": ("d", _ANY, -8),
    "tensor_map": ("128s", (bytes,), 128),
}
_POINTER = 0
_DTYPES = {name: value for name, value in vars(torch).items() if isinstance(value, torch.dtype)}
_PARAMETER = re.compile(r"([\w|]+?)\s*(\*\??|\s)\s*(\w+)")

_PROOF = """
namespace launcher {
template <class T> struct Code { static constexpr int value = sizeof(T); };
template <class T> struct Code<T*> { static constexpr int value = 0; };
template <> struct Code<float> { static constexpr int value = -4; };
template <> struct Code<double> { static constexpr int value = -8; };
template <int...> struct Codes {};
template <class... T> Codes<Code<T>::value...> codes_of(void (*)(T...));
template <class A, class B> constexpr bool same = false;
template <class A> constexpr bool same<A, A> = true;
}
static_assert(launcher::same<decltype(launcher::codes_of(%s)), launcher::Codes<%s>>,
              "the kernel's parameters are not those declared to the launcher: %s");
"""


class Parameter(NamedTuple):
    name: str
    declared: str
    format: str
    code: int
    types: tuple[type, ...] = ()  # of a scalar
    dtypes: frozenset[torch.dtype] = frozenset()  # of a pointer
    optional: bool = False


def parse(declaration: str) -> list[Parameter]:
    return [_parameter(text.strip()) for text in declaration.split(",") if text.strip()]


def _parameter(text: str) -> Parameter:
    match = _PARAMETER.fullmatch(text)
    kind, star, name = match.groups() if match else ("", "", "")
    if star.isspace() and kind in _SCALARS:
        layout, types, code = _SCALARS[kind]
        return Parameter(name, kind, layout, code, types)
    dtypes = list(_DTYPES) if kind == "void" else kind.split("|")
    if "*" in star and set(dtypes) <= _DTYPES.keys():
        accepted = frozenset(_DTYPES[dtype] for dtype in dtypes)
        return Parameter(name, kind + star, "Q", _POINTER, dtypes=accepted, optional="?" in star)
    raise ValueError(f"{text!r} is no parameter: expected `DTYPE* name`, or one of {', '.join(_SCALARS)} and a name")


def proof(kernel: str, parameters: list[Parameter]) -> str:
    """C++ that compiles only if each of the kernel's parameters has the declared size and kind."""
    codes = ", ".join(str(parameter.code) for parameter in parameters)
    return _PROOF % (kernel, codes, ", ".join(f"{parameter.declared} {parameter.name}" for parameter in parameters))
