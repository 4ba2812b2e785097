"""The record of one solution on one workload. It is also the stored format."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from arena.errors import FailedStatus, Phase, Place

FORMAT = 1  # a later field has a default, so that earlier records open unchanged
METHOD = 2  # of the judge. Raise it with any change to the checks or the clock: it makes every result stale.

Kind = Literal["timed", "check", "extra"]
Setting = int | float | bool | str
Settings = dict[str, Setting]
Microseconds = Annotated[float, Meta(gt=0)]


class Timing(Struct, kw_only=True):
    calls: Annotated[int, Meta(gt=0)]
    quantiles_us: tuple[float, float, float, float, float]  # at 10, 25, 50, 75 and 90%
    wall_us: float
    synchronises: bool
    noisy: str | None = None  # what disturbed every attempt
    graph_safe: bool | None = None  # it can be captured in a CUDA graph, and is right on replay
    graph_fault: str = ""
    plan_us: float | None = None  # the wall time of `make_run`, which the latency leaves out
    repeated_inputs: bool = False  # every call met the same inputs, so a cache of answers would have gone unseen


class Work(Struct, kw_only=True):
    """What a timed call was given, and the least that it has to move and compute."""

    inputs: dict[str, str]  # each tensor's dtype and shape
    axes: dict[str, int]
    bytes: float
    flops: float


class Frequency(Struct, array_like=True):
    label: str
    observed: int
    expected: float


class Draws(Struct, kw_only=True):
    count: int
    detectable_bias: float  # the shift of probability that would have shown nine times in ten
    frequencies: list[Frequency]
    allowed: list[tuple[float, float]] = []  # for each frequency, the counts that the test accepts


class DrawnWorkload(Struct, frozen=True):
    """One workload of a family. The seed and the number settle it."""

    seed: int
    number: Annotated[int, Meta(ge=0, le=10_000)]
    values: dict[str, Any] = {}


class Failure(Struct, kw_only=True):
    phase: Phase
    code: str
    place: Place = {}
    traceback: str = ""
    log: str = ""
    command: str = ""
    drawn: DrawnWorkload | None = None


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
    work: Work | None = None
    draws: Draws | None = None
    tolerance_used: float | None = None  # the largest error, as a share of what is allowed
    reuses_output: bool = False  # a call overwrote what an earlier one had returned
    drawn_workloads: int | None = None  # how many of a family passed
    failure: Failure | None = None
    log: str = ""  # what a passing solution printed; it is not stored
    kind: Kind
    settings: Settings = {}
    path: str | None = None  # only for a solution from outside the workspace
    author: str = ""
    description: str = ""
    seed: int
    created: str  # ISO 8601 in UTC, so that it sorts
    versions: dict[str, str] = {}
    solution_digest: str
    workload_digest: str
    method: int = 1
    files: dict[str, str] = {}  # the digest of each that the solution or the reference used

    @property
    def source(self) -> str:
        """The solution's path or name, which stays the same whatever else is on the board."""
        return self.path or self.solution

    @property
    def failed(self) -> bool:
        return self.status not in ("passed", "skipped")
