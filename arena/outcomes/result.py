"""The record of one solution on one workload. It is also the stored format."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

FORMAT = 1  # a later field has a default, so that earlier records open unchanged
METHOD = 3  # of the judge. Raise it with any change to the checks or the clock: earlier results are then marked.
UPLOADS = "./entries/"  # where a server keeps what it was sent

Kind = Literal["timed", "check", "extra"]
Phase = Literal["load", "first-call", "check", "timing"]
FailedStatus = Literal["incorrect", "violation", "error", "timeout", "skipped"]
Place = dict[str, int | float | str]
Setting = int | float | bool | str
Settings = dict[str, Setting]
Microseconds = Annotated[float, Meta(ge=0.001, le=1e12)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class Timing(Struct, kw_only=True):
    # By a timer that replayed its launches; by the judge on a CPU; or with its own process trusted. Method 2 has none.
    clock: Literal["certified", "stopwatch", "self-timed"] | None = None
    calls: Annotated[int, Meta(gt=0, le=1 << 62)]
    quantiles_us: tuple[Amount, Amount, Amount, Amount, Amount]  # at 10, 25, 50, 75 and 90%
    stall_us: Amount = 0  # the part of the latency that comes from slow calls which recur
    wall_us: Amount
    synchronises: bool
    noisy: str | None = None  # what disturbed every attempt
    graph_safe: bool | None = None  # it can be captured in a CUDA graph, and is right on replay
    graph_fault: str = ""  # why not, which is also why a time is self-timed
    plan_us: Amount | None = None  # the wall time of `make_run`, which the latency leaves out
    repeated_inputs: bool = False  # every call met the same inputs, so a cache of answers would have gone unseen


class Kernels(Struct):
    own: list[str]  # its files define them
    library: list[str]


class Work(Struct, kw_only=True):
    """What a timed call was given, and the least that it has to move and compute."""

    inputs: dict[str, str]  # each tensor's dtype and shape
    axes: dict[str, Count]
    bytes: Amount
    flops: Amount


class Frequency(Struct, array_like=True):
    label: str
    observed: Count
    expected: Amount


class Draws(Struct, kw_only=True):
    count: Count
    detectable_bias: float  # the shift of probability that would have shown nine times in ten
    frequencies: list[Frequency]
    allowed: list[tuple[Amount, Amount]] = []  # for each frequency, the counts that the test accepts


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
    kernels: Kernels | None = None  # of a timed workload
    draws: Draws | None = None
    tolerance_used: float | None = None  # the largest error, as a share of what is allowed
    reuses_output: bool = False  # a call overwrote what an earlier one had returned
    drawn_workloads: Count | None = None  # how many of a family passed
    failure: Failure | None = None
    log: str = ""  # what a passing solution printed; it is not stored
    kind: Kind
    settings: Settings = {}
    parameters: Settings = {}  # of a solution that declares some: those that this result is of
    path: str | None = None  # only for a solution from outside the workspace
    author: str = ""
    description: str = ""
    seed: int
    created: str  # ISO 8601 in UTC
    not_before: str | None = None  # it sorts at this later date, since it follows a record from a wrong clock
    run: str = ""  # the same in all records of one run
    sandboxed: bool = False
    off_board: bool = False  # a rival that cannot be an entry, timed by itself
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
    def is_self_timed(self) -> bool:
        return bool(self.timing and self.timing.clock == "self-timed")

    @property
    def failed(self) -> bool:
        return self.status not in ("passed", "skipped")


class _Version(Struct):
    format: int


def decode(line: bytes) -> Result:
    """Raises ValueError, with the cause, for anything but a record that this release can use."""
    try:
        if (version := msgspec.json.decode(line, type=_Version).format) > FORMAT:
            raise ValueError(f"format {version} needs a newer kernel-arena")
        record = msgspec.json.decode(line, type=Result)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ValueError("it was cut short" if "truncated" in str(error) else f"not a result: {error}") from None
    for date in record.created, record.not_before or record.created:
        parse_date(date)
    return record


def encode(record: Result) -> bytes:
    """Raises ValueError for a record that could not be read back, such as one with a NaN."""
    try:
        line = msgspec.json.encode(record)
    except (TypeError, OverflowError, UnicodeError) as error:
        raise ValueError(str(error)) from None
    decode(line)
    return line


def parse_date(text: str) -> datetime:
    try:
        found = datetime.fromisoformat(text)
        if 1 < found.year < 9999:
            return found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
    except ValueError:
        pass
    raise ValueError(f"not a result: {text[:80]!r} is no date")
