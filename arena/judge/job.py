"""What is to be judged, with every argument checked. Imports no torch, so that a mistake is refused at once."""

import math
import secrets
from collections.abc import Sequence
from typing import TypedDict

from msgspec import Struct, field

from arena.outcomes.errors import UsageError
from arena.outcomes.result import Result
from arena.processes.sandbox import Limits
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem, Workload
from arena.workspace.settings import Sweep

TIMEOUT, COMPILE_TIMEOUT = 300.0, 600.0
MAX_EFFORT = 100


class Options(TypedDict, total=False):
    """Each means what the flag of that name does; `settings` is `--set`."""

    workloads: Sequence[str]
    extra: bool
    seed: int | None
    timeout: float
    compile_timeout: float
    settings: Sweep | None
    effort: float
    sandbox: bool


class Job(Struct, frozen=True):
    workspace: str
    problem: Problem
    workloads: list[Workload]
    seed: int
    timeout: float
    compile_timeout: float
    effort: float
    sandbox: Limits | None = None
    private: list[str] = []  # folders that a sandbox must hide, beside the workspace
    timed: bool = False
    quick: bool = False  # few calls, the smallest workload first, and none after a failure
    failed: list[Result] = []  # earlier failures, oldest first: their drawn workloads are tried again
    done: list[Result] = []  # current results, which need not be made again
    run: str = field(default_factory=lambda: secrets.token_hex(8))
    not_before: str | None = None  # as in a Result


def require_valid(seed: int, timeout: float, compile_timeout: float) -> None:
    if not 0 <= seed < 1 << 63:
        raise UsageError(f"--seed {seed}: expected 0 to 2^63 - 1")
    for flag, seconds in ("--timeout", timeout), ("--compile-timeout", compile_timeout):
        if not 0 < seconds < math.inf:
            raise UsageError(f"{flag} {seconds}: expected a positive number of seconds")


def plan(
    space: Workspace,
    name: str,
    *,
    workloads: Sequence[str] = (),
    extra: bool = False,
    seed: int | None = None,
    timeout: float = TIMEOUT,
    compile_timeout: float = COMPILE_TIMEOUT,
    settings: Sweep | None = None,
    effort: float = 1,
    sandbox: bool = False,
) -> Job:
    if isinstance(workloads, str):
        raise UsageError("`workloads` is a list")
    problem = space.problem(name, settings)
    seed = secrets.randbits(31) if seed is None else seed
    require_valid(seed, timeout, compile_timeout)
    if not 1 <= effort <= MAX_EFFORT:
        raise UsageError(f"--effort {effort:g}: expected 1 to {MAX_EFFORT}")
    chosen = problem.select(list(workloads), extra)
    return Job(str(space.root), problem, chosen, seed, timeout, compile_timeout, effort, Limits() if sandbox else None)
