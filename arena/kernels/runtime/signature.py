"""A kernel's declared parameters: the checks of its arguments, and a proof that its C signature agrees."""

import re
import struct
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from .scratch import Buffer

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


class Signature:
    def __init__(self, kernel: str, declaration: str) -> None:
        self._kernel = kernel
        self._parameters = [_parameter(text.strip()) for text in declaration.split(",") if text.strip()]
        self.formats = [parameter.format for parameter in self._parameters]
        self.pointers = [position for position, parameter in enumerate(self._parameters) if parameter.dtypes]

    def proof(self) -> str:
        """C++ that compiles only if each of the kernel's parameters has the declared size and kind."""
        codes = ", ".join(str(parameter.code) for parameter in self._parameters)
        declared = ", ".join(f"{parameter.declared} {parameter.name}" for parameter in self._parameters)
        return _PROOF % (self._kernel, codes, declared)

    def in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = [parameter.name for parameter in self._parameters[len(arguments) :]]
        if len(arguments) > len(self._parameters) or named.keys() != set(rest):
            declared = ", ".join(parameter.name for parameter in self._parameters)
            raise TypeError(f"{self._kernel} takes ({declared}), not {len(arguments)} arguments and {sorted(named)}")
        return *arguments, *map(named.get, rest)

    def device_of(self, arguments: tuple[Any, ...]) -> int:
        """Checks the arguments, and returns the device that all their tensors are on."""
        device = None
        for parameter, value in zip(self._parameters, arguments, strict=True):
            if parameter.dtypes and isinstance(value, Tensor | Buffer):
                device = value.get_device() if device is None else device
                if value.dtype not in parameter.dtypes or value.get_device() != device or device < 0:
                    where = f"cuda:{device}" if device >= 0 else "a CUDA device"
                    raise ValueError(self._refusal(parameter, f"on {where}, not {value.dtype} on {value.device}"))
                if isinstance(value, Tensor) and not value.data_ptr() and value.numel():
                    raise TypeError(self._refusal(parameter, f"but is a {type(value).__name__} without memory"))
            elif not (isinstance(value, parameter.types) or (parameter.optional and value is None)):
                raise TypeError(self._refusal(parameter, f"but is of type {type(value).__name__}"))
        return torch.cuda.current_device() if device is None else device

    def refuse_out_of_range(self, values: list[Any]) -> None:
        for parameter, value in zip(self._parameters, values, strict=True):
            try:
                struct.pack("=" + parameter.format, value)
            except (struct.error, OverflowError):
                raise ValueError(self._refusal(parameter, f"and so cannot hold {value}")) from None

    def _refusal(self, parameter: Parameter, detail: str) -> str:
        return f"{self._kernel}: {parameter.name} must be {parameter.declared} {detail}"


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
