"""The record of one solution on one workload. It is also the stored format."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from arena.errors import FailedStatus, Place

FORMAT = 1

Kind = Literal["timed", "check", "extra"]
Phase = Literal["load", "first-call", "check", "timing"]
Microseconds = Annotated[float, Meta(gt=0)]


class Timing(Struct, kw_only=True):
    calls: Annotated[int, Meta(gt=0)]
    quantiles_us: tuple[float, float, float, float, float]  # at 10, 25, 50, 75 and 90%
    wall_us: float
    synchronises: bool
    noisy: str | None = None  # what disturbed every attempt
    graph_safe: bool | None = None  # it can be captured in a CUDA graph, and is right on replay
    graph_fault: str = ""


class Frequency(Struct, array_like=True):
    label: str
    observed: int
    expected: float


class Draws(Struct, kw_only=True):
    count: int
    detectable_bias: float  # the shift of probability that would have shown nine times in ten
    frequencies: list[Frequency]


class Failure(Struct, kw_only=True):
    phase: Phase
    code: str
    place: Place = {}
    traceback: str = ""
    log: str = ""
    command: str = ""


class Result(Struct, kw_only=True):
    format: int = FORMAT
    problem: str
    solution: str
    workload: str
    hardware: str
    status: Literal["passed"] | FailedStatus
    reason: str = ""
    latency_us: Microseconds | None = None
    floor_us: Microseconds | None = None
    timing: Timing | None = None
    draws: Draws | None = None
    failure: Failure | None = None
    kind: Kind
    settings: dict[str, int] = {}
    path: str | None = None  # only for a solution from outside the workspace
    author: str = ""
    description: str = ""
    seed: int
    created: str  # ISO 8601 in UTC, so that it sorts
    versions: dict[str, str] = {}
    solution_digest: str
    workload_digest: str

    @property
    def failed(self) -> bool:
        return self.status not in ("passed", "skipped")
