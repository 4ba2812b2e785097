"""A problem and its workloads."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from arena.outcomes.errors import UsageError, unknown
from arena.outcomes.result import Kind, Setting, Settings
from arena.workspace.spec import Spec

MAX_WORKLOADS = 1000
MAX_INPUT_BYTES = 1 << 40
MAX_OUTPUT_BYTES = 1 << 40
MAX_WHOLE_OUTPUT_BYTES = 1 << 31  # of those that cannot be checked in pieces
MAX_CALLS = 1 << 16
MAX_RANKS = 8
MAX_DRAWS = 10_000
CPU_INPUT_BYTES = 64 << 20  # larger workloads are left out on a CPU

SECTIONS = ("timed", "check", "drawn", "extra")
OPTIONS = ("calls", "chained", "ranks", "tensors")  # keys of a workload that the arena itself reads


class Tolerance(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    atol: float | None = None
    rtol: float | None = None
    bias: float | None = None
    outliers: float = 0  # the share of values that may miss the bound
    cap: float | None = None  # the largest error that any value may have


class Grid(Struct, frozen=True):
    """A sweep that the definition names."""

    workloads: list[str]
    settings: dict[str, list[Setting]]


class Ranges(Struct, frozen=True):
    """What a family of drawn workloads leaves open."""

    values: dict[str, Any]  # drawn once for a workload
    varying: dict[str, Any]  # drawn again for each of its input sets
    derived: dict[str, str]  # sizes that follow from the others
    work: str  # bytes that a draw costs the judge, beyond its inputs


class Workload(Struct, frozen=True):
    name: str
    kind: Kind
    values: dict[str, Any]  # axes, scalar inputs and arguments of make_inputs
    calls: int = 256  # the fewest calls that test a law
    chained: bool = False  # each call's inputs come from the reference's `advance`
    ranks: int = 1  # workers, which divide the sharded axis
    tensors: str | None = None  # a safetensors file, relative to the definition
    recorded: bool = False  # `tensors` and `values` are a whole call
    ranges: Ranges | None = None  # it stands for a family of drawn workloads
    only: int | None = None  # of that family, only this draw is wanted
    number: int | None = None  # it is this draw of a family
    variants: list[dict[str, Any]] = []  # further values, which its input sets take in turn
    rows: list[int] = []  # it is this part of the batch

    @property
    def section(self) -> str:
        return "drawn" if self.ranges else self.kind

    @property
    def is_timed(self) -> bool:
        return self.kind == "timed" or self.recorded

    @property
    def written(self) -> dict[str, Any]:
        """With a family's ranges."""
        return self.values | (self.ranges.values | self.ranges.derived | self.ranges.varying if self.ranges else {})

    def values_of(self, input_set: int) -> dict[str, Any]:
        return self.values | (self.variants[input_set % len(self.variants)] if self.variants else {})


class Problem(Struct, frozen=True):
    name: str
    file: str
    summary: str
    description: str
    axes: dict[str, int | None]
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    workloads: dict[str, Workload]
    settings: Settings
    sharded: str | None
    independent: str | None  # the axis along which no row's result depends on another's
    tolerances: dict[str, Tolerance]  # by output, or by workload
    values: str = ""  # what the inputs hold, in words
    grids: dict[str, Grid] = {}
    needs_own_kernel: bool = False
    bounds: dict[str, tuple[float, float]] = {}  # of the values of inputs, where the definition states a range

    @property
    def reference(self) -> Path:
        return Path(self.file).parent.parent / "reference" / f"{self.name}.py"

    @property
    def keywords(self) -> list[str]:
        """The optional inputs at the end. They are passed by name, and only when given."""
        optional = takewhile(lambda name: "optional" in self.inputs[name].roles, reversed(self.inputs))
        return list(optional)[::-1]

    def inputs_with(self, role: str) -> list[str]:
        return [name for name, spec in self.inputs.items() if role in spec.roles]

    def tolerance(self, workload: Workload, output: str) -> Tolerance | None:
        name = workload.name if workload.number is None else workload.name.rpartition("/")[0]
        own = None if name in self.outputs or name in self.inputs_with("inplace") else self.tolerances.get(name)
        return own or self.tolerances.get(output)

    def is_size(self, key: str) -> bool:
        return key in self.axes or any(key in spec.names for spec in (self.inputs | self.outputs).values())

    def require_whole_sizes(self, values: Mapping[str, Any]) -> None:
        for spec in (self.inputs | self.outputs).values():
            if values.keys() >= set(spec.names):
                spec.sizes(values)

    def output_bytes(self, values: Mapping[str, Any]) -> int:
        return sum(spec.least_bytes(values) for spec in self.outputs.values())

    def input_bytes(self, workload: Workload) -> int:
        return sum(spec.least_bytes(workload.values) for spec in self.inputs.values() if "optional" not in spec.roles)

    def runs_on(self, hardware: str, workload: Workload) -> bool:
        return hardware != "cpu" or self.input_bytes(workload) <= CPU_INPUT_BYTES

    def select(self, names: list[str], extra: bool) -> list[Workload]:
        """A name may be a glob. `FAMILY/7` names one draw of a family."""
        names = [match for name in names for match in self._matching(name)]
        draws = [self._one_draw(name) for name in dict.fromkeys(names) if name not in self.workloads]
        listed = [
            workload
            for workload in self.workloads.values()
            if workload.name in names or (extra if workload.kind == "extra" else not names)
        ]
        return listed + draws

    def _matching(self, name: str) -> list[str]:
        globbed = [] if name in self.workloads else [own for own in self.workloads if fnmatchcase(own, name)]
        return globbed or [name]

    def _one_draw(self, name: str) -> Workload:
        family, _, number = name.rpartition("/")
        if not (family in self.workloads and self.workloads[family].ranges and number.isdecimal()):
            raise UsageError(unknown("workload", name, self.workloads))
        if len(number) > 9 or int(number) >= MAX_DRAWS:
            raise UsageError(f"{name}: past the limit of {MAX_DRAWS} draws")
        return replace(self.workloads[family], only=int(number))
