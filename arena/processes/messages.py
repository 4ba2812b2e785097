"""What the judge and a worker say to each other: plain data, behind a length that is checked first.

No reply holds a pass. A worker returns outputs and launch lists, a timer outputs and times, and the judge decides.
"""

import struct
from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from arena.outcomes.result import FailedStatus, Place
from arena.tensors.pieces import WHOLE, Piece
from arena.timing.launch_list import LaunchList
from arena.workspace.problem import Problem, Workload
from arena.workspace.solution import Solution

MAX_REPLY_BYTES = 1 << 20  # beyond the outputs that were asked for
MAX_TEXT = 8000

Clock = Literal["none", "events", "wall", "plans", "guards"]  # or else what a pass watches
Text = Annotated[str, Meta(max_length=MAX_TEXT)]
Files = dict[str, str]  # those used so far, with their digests
Duration = Annotated[float, Meta(gt=0, lt=1e12)]

_LENGTH = struct.Struct("<Q")


class Start(Struct, tag=True):
    workspace: str
    problem: Problem
    solution: Solution
    device: str
    seed: int
    rank: int
    ranks: int
    meeting_file: str  # where the ranks find each other
    captures: bool = False  # it will be asked for launch lists


class StartTimer(Struct, tag=True):
    problem: Problem
    device: str


class Load(Struct, tag=True):
    pass


class Compile(Struct, tag=True):
    """For a worker that is asked nothing else."""

    workspace: str
    problem: Problem
    solution: Solution
    workload: Workload
    seed: int


class Calls(Struct, tag=True):
    """One pass: a call on each of `sets` in turn."""

    workload: Workload
    seed: int
    sets: list[int]
    seeds: list[int]  # for inputs marked `seed`
    keep: list[int]  # the calls whose outputs come back
    clock: Clock = "none"
    chained: bool = False
    piece: Piece = WHOLE  # of each output


class Capture(Struct, tag=True):
    """Asks for the launch list of one call."""

    workload: Workload
    seed: int
    known: dict[str, bytes]  # the storage of each input that a plan may see
    is_first: bool  # of a series


class Stage(Struct, tag=True):
    """Prepares one call for the judge's stopwatch. Its release and a second reply follow."""

    workload: Workload
    seed: int
    known: dict[str, bytes] = {}
    input_set: int | None = None  # on a GPU
    call_seed: int = 0


class Replays(Struct, tag=True):
    """One pass, in the timer."""

    calls: Calls
    lists: dict[int, LaunchList]  # by the first call that each is for


class Apply(Struct, tag=True):
    """Calls a function of the arena that runs untrusted code, for its answer alone."""

    module: str
    function: str
    arguments: list[Any]


class Ready(Struct, tag=True):
    files: Files = {}
    answer: Any = None


class Captured(Struct, tag=True):
    launches: LaunchList | Text  # or what keeps the call out of one
    files: Files = {}


class Called(Struct, tag=True):
    outputs: dict[str, bytes]
    fingerprints: dict[int, int]  # of the input sets that it has made
    times_us: list[Duration]  # of the calls after the warm-up, or of the plans
    seconds_a_call: Duration
    interpreted: bool
    reuses_output: bool = False
    plans: bool = False  # the solution has a `make_run`
    files: Files = {}


class Failed(Struct, tag=True):
    status: FailedStatus
    code: Annotated[str, Meta(pattern="^[a-z-]{1,40}$")]
    reason: Text
    place: Place
    traceback: Text
    files: Files = {}


Request = Start | Load | Calls | Capture | Stage | Compile | Apply | StartTimer | Replays
Reply = Ready | Called | Captured | Failed


def encode(message: Request | Reply) -> bytes:
    body = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(body)) + body


def decode(read: Callable[[int], bytes | bytearray], kinds: Any, limit: int) -> Any:
    """`read(n)` gives exactly n bytes. Raises ValueError for anything but a message of these kinds."""
    (length,) = _LENGTH.unpack(read(_LENGTH.size))
    if length > limit:
        raise ValueError(f"{length} bytes, past the limit of {limit}")
    try:
        return msgspec.msgpack.decode(read(length), type=kinds)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def clip(text: str) -> str:
    """Keeps both ends of a long text, and makes it safe to encode."""
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 4]}\n[...]\n{text[-MAX_TEXT // 2 :]}"
    return text.encode(errors="replace").decode()
