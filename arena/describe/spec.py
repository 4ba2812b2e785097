"""The type of one input or output, such as `constant bfloat16[vocab_size, width]`."""

import math
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from arena.errors import unknown

ITEM_BYTES = {
    **dict.fromkeys(["bool", "int8", "uint8", "float8_e4m3fn", "float8_e5m2"], 1),
    **dict.fromkeys(["int16", "float16", "bfloat16"], 2),
    **dict.fromkeys(["int32", "float32"], 4),
    **dict.fromkeys(["int64", "float64"], 8),
}
SCALARS = {"int": int, "float": float, "bool": bool, "group": tuple}  # a group has a rank and a size
ROLES = ("optional", "constant", "seed", "inplace")

_SPEC = re.compile(r"(?P<roles>(?:\w+ )*?)(?P<dtypes>\w+(?:\|\w+)*) ?(?:\[(?P<shape>[^]]*)\])?(?: if (?P<flag>\w+))?")


class Spec(Struct, frozen=True):
    dtypes: tuple[str, ...]  # the first is the default
    shape: tuple[tuple[int | str, ...], ...] | None  # each size is a sum of terms; None for a Python scalar
    roles: tuple[str, ...] = ()
    flag: str | None = None  # an output that exists only when this input is true

    def __str__(self) -> str:
        sizes = [" + ".join(map(str, terms)) for terms in self.shape or ()]
        core = "|".join(self.dtypes) + ("" if self.shape is None else f"[{', '.join(sizes)}]")
        return " ".join([*self.roles, core, *(["if", self.flag] if self.flag else [])])

    @property
    def names(self) -> list[str]:
        return [term for terms in self.shape or () for term in terms if isinstance(term, str)]

    def dimension(self, axis: str | None) -> int | None:
        return next((number for number, terms in enumerate(self.shape or ()) if terms == (axis,)), None)

    def sizes(self, values: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(sum(values[t] if isinstance(t, str) else t for t in terms) for terms in self.shape or ())

    def least_bytes(self, values: Mapping[str, Any]) -> int:
        """Counts 1 for each axis that only the inputs will settle."""
        if self.shape is None:
            return 0
        sizes = self.sizes({name: values.get(name, 1) for name in self.names})
        return math.prod(sizes) * min(ITEM_BYTES[dtype] for dtype in self.dtypes)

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
    for dtype in dtypes:
        if found["shape"] is None and dtype in ITEM_BYTES and dtype not in SCALARS:
            raise ValueError(f"{dtype} needs a shape; a Python number is `int`, `float` or `bool`")
        if dtype not in (known := SCALARS if found["shape"] is None else ITEM_BYTES):
            raise ValueError(unknown("dtype", dtype, known))
    shape = None
    if found["shape"] is not None:
        sizes = found["shape"].split(",") if found["shape"].strip() else []
        shape = tuple(tuple(_term(term.strip()) for term in size.split("+")) for size in sizes)
    return Spec(tuple(dtypes), shape, tuple(roles), found["flag"])


def _term(text: str) -> int | str:
    if not (text.isdecimal() or text.isidentifier()):
        raise ValueError(f"{text!r} is not a size; a size is an axis, a number or a sum of those")
    return int(text) if text.isdecimal() else text
