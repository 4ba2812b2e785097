"""The type of one input or output, such as `constant bfloat16[vocab_size, width]`."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from msgspec import Struct

from arena.describe import sizes
from arena.errors import unknown

ITEM_BYTES = {
    **dict.fromkeys(["bool", "int8", "uint8", "float8_e4m3fn", "float8_e5m2"], 1),
    **dict.fromkeys(["int16", "float16", "bfloat16"], 2),
    **dict.fromkeys(["int32", "float32"], 4),
    **dict.fromkeys(["int64", "float64"], 8),
}
SCALARS = {"int": int, "float": float, "bool": bool, "group": tuple}  # a group has a rank and a size
ROLES = ("optional", "constant", "known", "seed", "inplace")

_SPEC = re.compile(
    r"(?P<roles>(?:\w+ )*?)(?P<dtypes>\w+(?:\|\w+)*) ?(?:\[(?P<shape>[^]]*)\])?"
    r"(?: if (?P<flag>\w+)(?P<given> is given)?)?"
)


class Spec(Struct, frozen=True):
    dtypes: tuple[str, ...]  # the first is the default
    shape: tuple[str, ...] | None  # None for a Python scalar
    roles: tuple[str, ...] = ()
    flag: str | None = None  # an output that exists only when this input is true
    when_given: bool = False  # or rather when it is not None

    def __str__(self) -> str:
        core = "|".join(self.dtypes) + ("" if self.shape is None else f"[{', '.join(self.shape)}]")
        condition = [f"if {self.flag}{' is given' * self.when_given}"] if self.flag else []
        return " ".join([*self.roles, core, *condition])

    @property
    def names(self) -> list[str]:
        return [name for size in self.shape or () for name in sizes.names(size)]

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


def parse(text: str) -> Spec:
    found = _SPEC.fullmatch("|".join(part.strip() for part in " ".join(text.split()).split("|")))
    if not found:
        raise ValueError(f"{text!r} is not a type such as `float32[batch_size, vocab_size]` or `int`")
    roles, dtypes = found["roles"].lower().split(), found["dtypes"].lower().split("|")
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
    shape = None
    if found["shape"] is not None:
        shape = tuple(map(sizes.normalised, found["shape"].split(","))) if found["shape"].strip() else ()
    return Spec(tuple(dtypes), shape, tuple(roles), found["flag"], bool(found["given"]))
