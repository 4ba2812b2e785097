"""The type of one input or output, such as `constant bfloat16[vocab_size, width]`."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from msgspec import Struct, structs

from arena.outcomes.errors import unknown
from arena.workspace import sizes

_NAMES_BY_BYTES = {
    1: "bool int8 uint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"
    " int1 int2 int3 int4 int5 int6 int7 uint1 uint2 uint3 uint4 uint5 uint6 uint7"
    " bits8 bits1x8 bits2x4 bits4x2 qint8 quint8 quint4x2 quint2x4",
    2: "int16 uint16 float16 bfloat16 bits16",
    4: "int32 uint32 float32 complex32 qint32",
    8: "int64 uint64 float64 complex64",
    16: "complex128",
}
ITEM_BYTES = {name: size for size, names in _NAMES_BY_BYTES.items() for name in names.split()}
SCALARS = {"int": int, "float": float, "bool": bool, "group": tuple}  # a group has a rank and a size
ROLES = ("optional", "constant", "known", "seed", "inplace")

_SPEC = re.compile(
    r"(?P<roles>(?:\w+ )*?)(?:(?P<follows>\w+)\.dtype|(?P<dtypes>\w+(?:\|\w+)*))"
    r" ?(?:\[(?P<shape>[^]]*)\](?: or \[(?P<other>[^]]*)\] with (?P<companion>\w+))?)?"
    r"(?: if (?P<flag>\w+)(?P<given> is given)?)?"
)


class Spec(Struct, frozen=True):
    dtypes: tuple[str, ...]  # the first is the default
    shape: tuple[str, ...] | None  # None for a Python scalar
    roles: tuple[str, ...] = ()
    flag: str | None = None  # an output that exists only when this input is true
    when_given: bool = False  # or rather when it is not None
    follows: str | None = None  # the input whose dtype it has
    other_shape: tuple[str, ...] = ()
    companion: str | None = None  # the optional input with which it has the other shape

    def __str__(self) -> str:
        core = f"{self.follows}.dtype" if self.follows else "|".join(self.dtypes)
        core += "" if self.shape is None else f"[{', '.join(self.shape)}]"
        core += f" or [{', '.join(self.other_shape)}] with {self.companion}" if self.companion else ""
        condition = [f"if {self.flag}{' is given' * self.when_given}"] if self.flag else []
        return " ".join([*self.roles, core, *condition])

    @property
    def names(self) -> list[str]:
        return [name for size in self.shape or () for name in sizes.names(size)]

    def among(self, inputs: Mapping[str, Any]) -> "Spec":
        """With the one shape that it has beside these inputs."""
        if self.companion and inputs[self.companion] is not None:
            return structs.replace(self, shape=self.other_shape, companion=None)
        return self

    def exists(self, inputs: Mapping[str, Any]) -> bool:
        return self.flag is None or (inputs[self.flag] is not None if self.when_given else bool(inputs[self.flag]))

    def dimension(self, axis: str | None) -> int | None:
        return self.shape.index(axis) if self.shape and axis in self.shape else None

    def sizes(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(sizes.value(size, values) for size in self.shape or ())

    def least_bytes(self, values: Mapping[str, Any]) -> int:
        """In the default dtype. Counts 1 for each axis that only the inputs will settle."""
        if self.shape is None:
            return 0
        known = {name: values.get(name, 1) for name in self.names}
        elements = math.prod(max(sizes.fraction(size, known), Fraction()) for size in self.shape)
        return math.ceil(elements) * ITEM_BYTES[self.dtypes[0]]

    def scalar(self, value: Any) -> Any:
        kind = SCALARS[self.dtypes[0]]
        if kind is tuple and isinstance(value, tuple):
            return value
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise ValueError(f"expected {self.dtypes[0]}, not {value!r}")
        return kind(value)


def parse(text: str, earlier: Mapping[str, Spec] | None = None) -> Spec:
    """Its dtype may follow that of an `earlier` input."""
    found = _SPEC.fullmatch("|".join(part.strip() for part in " ".join(text.split()).split("|")))
    if not found:
        raise ValueError(f"{text!r} is not a type such as `float32[batch_size, vocab_size]` or `int`")
    roles, dtypes = found["roles"].lower().split(), (found["dtypes"] or "").lower().split("|")
    if follows := found["follows"]:
        tensors = {name: s for name, s in (earlier or {}).items() if s.shape is not None and "optional" not in s.roles}
        if follows not in tensors:
            raise ValueError(f"{unknown('input', follows, tensors)}. A dtype follows an earlier, required tensor")
        dtypes = list(tensors[follows].dtypes)
    for role in roles:
        if role not in ROLES:
            raise ValueError(unknown("role", role, ROLES))
    if "known" in roles and {"seed", "inplace"} & set(roles):
        raise ValueError("a `known` input cannot be a seed, or change in place")
    for dtype in dtypes:
        if found["shape"] is None and dtype in ITEM_BYTES and dtype not in SCALARS:
            raise ValueError(f"{dtype} needs a shape; a Python number is `int`, `float` or `bool`")
        if dtype not in (known := SCALARS if found["shape"] is None else ITEM_BYTES):
            raise ValueError(unknown("dtype", dtype, known))
    shape = None if found["shape"] is None else _shape(found["shape"])
    other = _shape(found["other"] or ""), found["companion"]
    return Spec(tuple(dtypes), shape, tuple(roles), found["flag"], bool(found["given"]), follows, *other)


def bounds(name: str, text: str, inputs: Mapping[str, Spec]) -> tuple[float, float]:
    """Of an input's values, from a range such as `0..1`, `1e-3..inf` or `any`."""
    tensors = [own for own, parsed in inputs.items() if parsed.shape is not None]
    if name not in tensors:
        raise ValueError(unknown("tensor", name, tensors))
    try:
        low, high = map(float, ("-inf..inf" if text.lower() == "any" else text).split(".."))
    except ValueError:
        low = high = math.nan
    if not low < high:
        raise ValueError(f"expected a range such as 0..1, 1e-3..inf or any, not {text!r}")
    return low, high


def _shape(text: str) -> tuple[str, ...]:
    return tuple(map(sizes.normalised, text.split(","))) if text.strip() else ()
