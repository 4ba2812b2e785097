"""The process that a solution lives in. It answers the judge's requests until the first failure."""

import contextlib
import dis
import fcntl
import hashlib
import importlib
import linecache
import os
import random
import re
import tempfile
import traceback
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

import msgspec
import numpy
import torch

from arena.emulation.interpreter import BrokenTriton, Interpreter
from arena.execute.calls import Caller, made
from arena.execute.dry_run import DryRun
from arena.execute.loading import import_file, import_solution
from arena.execute.planning import Planner, entry_point
from arena.execute.resources import is_out_of_memory, needs_a_gpu, return_spare_memory
from arena.execute.staging import Staging
from arena.execute.usage import Usage
from arena.outcomes.errors import Fault
from arena.processes import privileges
from arena.processes.messages import (
    Apply,
    Called,
    Calls,
    Capture,
    Captured,
    Compile,
    Failed,
    Load,
    Ready,
    Reply,
    Request,
    Stage,
    Start,
    clip,
)
from arena.tensors.inputs import Group, InputSets, derive_seed
from arena.timing import capture
from arena.timing.clocks import instruments_of
from arena.timing.cubins import Cubins
from arena.timing.launch_list import Uncapturable
from arena.workspace.solution import entry_file, missing_module
from arena.workspace.staleness import ADAPTERS, LIBRARY, Roots

_ASKS_FOR_A_GPU = re.compile(r"""\.is_cuda\b|cuda\.is_available|\.type *[=!]= *["']cuda""")
_SAYS_GPU = re.compile("(must be|expected) (a|on|on a|on the) (cuda|gpu)", re.IGNORECASE)
_BUILD_FOLDERS = {
    "TRITON_CACHE_DIR": "triton",
    "TORCH_EXTENSIONS_DIR": "extensions",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
}


class Worker:
    folder = ""
    serving: tuple[str, list[int], int]
    caller: Caller | None = None
    dry_run: DryRun | None = None
    usage: Usage | None = None
    cubins: Cubins | None = None
    interpreter: Interpreter | None = None

    def __init__(self) -> None:
        privileges.give_up_tracing()
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # when memory runs out, the judge should survive

    def answer(self, request: Request) -> Reply:
        if isinstance(request, Calls):
            return self._call(request)
        if isinstance(request, Capture):
            self._serve(request)
            try:
                return Captured(self.staging.capture(request))
            except Uncapturable as obstacle:
                return Captured(str(obstacle))
        if isinstance(request, Apply):
            function = getattr(importlib.import_module(request.module), request.function)
            types = list(get_type_hints(function).values())
            return Ready(
                answer=function(*(msgspec.convert(*pair) for pair in zip(request.arguments, types, strict=False)))
            )
        if isinstance(request, Compile):
            self._compile(request)
        elif isinstance(request, Load):
            self._load()
        elif isinstance(request, Stage):
            self._serve(request)
            self.staging.stage(request)
        else:
            assert isinstance(request, Start)
            self._start(request)
        return Ready()

    def _compile(self, request: Compile) -> None:
        if self.dry_run is None:
            os.environ.pop("TRITON_INTERPRET", None)
            _use_own_build_folders(request.solution.folder)
            self.dry_run = DryRun(request, self._watch_files(request))
        self.dry_run.compile_for(request)

    def _watch_files(self, request: Start | Compile) -> Usage:
        self.usage = Usage(Roots(request.workspace, request.problem, request.solution.folder))
        self.usage.start()
        return self.usage

    def _start(self, start: Start) -> None:
        self.start, self.folder = start, start.solution.folder
        if module := missing_module(start.solution):
            raise Fault("skipped", "missing-module", f"it needs the module {module}")
        self.build_folder = _use_own_build_folders(self.folder)
        if start.captures:
            capture.keep_clear_of_timers()
            self.cubins = Cubins()
        self.interpreter = None if instruments_of(start.device) else Interpreter()
        self.group = Group(start.rank, start.ranks)
        if start.ranks > 1:
            os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES="1")
            Path(start.meeting_file).parent.mkdir(parents=True, exist_ok=True)  # a sandbox has a /tmp of its own
            store = torch.distributed.FileStore(start.meeting_file, start.ranks)
            torch.distributed.init_process_group("gloo", store=store, rank=start.rank, world_size=start.ranks)
            torch.set_num_threads(max(torch.get_num_threads() // start.ranks, 1))
        self._watch_files(start)
        self.reference = import_file(start.problem.reference)
        torch.set_grad_enabled(False)
        _seed_hosts(start.seed, "load")

    def _load(self) -> None:
        module = import_solution(self.reference, entry_file(self.folder), self.build_folder)
        self.run = entry_point(self.start.problem, module, self.start.solution.chosen)

    def _serve(self, request: Calls | Capture | Stage) -> Caller:
        problem, workload, seed = self.start.problem, request.workload, request.seed
        if self.caller is None or self.serving != (workload.name, workload.rows, seed):
            vars(self).pop("staging", None)
            self.caller = None  # frees the last workload's inputs first
            return_spare_memory()
            self.serving = workload.name, workload.rows, seed
            if isinstance(self.run, Planner):
                self.run = Planner(problem, self.run.make_run)
            _seed_hosts(seed, workload.name)
            sets = made(partial(InputSets, problem, self.reference, workload, seed, self.start.device, self.group))
            self.caller = caller = made(partial(Caller, self.run, sets))
            self.staging = Staging(caller, self.cubins)
        assert self.caller
        return self.caller

    def _call(self, request: Calls) -> Called:
        caller = self._serve(request)
        if self.interpreter:
            self.interpreter.used = False
            self.interpreter.input_bytes = sum(memory.nbytes for memory in caller.arguments.memory.values())
        called = caller.perform(request)
        called.interpreted = bool(self.interpreter and self.interpreter.used)
        called.plans = isinstance(self.run, Planner)
        return called

    def explain(self, error: BaseException) -> Failed:
        if isinstance(error, Fault):
            return Failed(error.status, error.code, clip(error.reason), error.place, clip(error.traceback))
        summary = traceback.format_exception_only(error)[-1].strip().partition("\n")[0][:300]
        report = traceback.TracebackException.from_exception(error)
        own = [number for number, frame in enumerate(report.stack) if self._owns(frame.filename)]
        report.stack[:] = report.stack[own[0] :] if own else [] if isinstance(error, SyntaxError) else report.stack
        trace = clip("".join(report.format()))
        if self._declined(error):
            return Failed("skipped", "not-implemented", clip(summary), {}, trace)
        if self.interpreter and (needs_a_gpu(error) or _refuses_a_cpu(error, report)):
            return Failed("skipped", "other-device", clip(f"it needs a GPU: {summary}"), {}, trace)
        if isinstance(error, BrokenTriton) or (isinstance(error, ModuleNotFoundError) and error.name == "triton"):
            return Failed("skipped", "missing-module", clip(str(error)), {}, trace)
        if type(error).__name__ == "InterpreterError" and "AssertionError" not in summary:
            return Failed("error", "interpreter", clip(summary), {}, trace)  # the judge will ask the compiler
        code = "out-of-memory" if is_out_of_memory(error) else "raised"
        return Failed("error", code, clip(summary + self._hint(error)), {}, trace)

    def _hint(self, error: BaseException) -> str:
        """A solution's folder is neither on the path nor the current one, as it would not be in an engine."""
        folder = entry_file(self.folder).parent
        module = error.name if isinstance(error, ModuleNotFoundError) else None
        if module and (os.path.isdir(folder / module) or os.path.exists(folder / f"{module}.py")):
            return f". Import a sibling as `from . import {module}`"
        file = error.filename if isinstance(error, FileNotFoundError) else None
        if isinstance(file, str) and not os.path.isabs(file) and os.path.exists(folder / file):
            return f". Name a file beside the solution as `Path(__file__).parent / {file!r}`"
        return ""

    def _owns(self, filename: str) -> bool:
        return any(Path(filename).is_relative_to(folder) for folder in (Path(self.folder), LIBRARY, ADAPTERS))

    def _declined(self, error: BaseException) -> bool:
        """True for the solution's own `raise NotImplementedError`, or the interpreter's; torch's is a failure."""
        while type(error).__name__ == "InterpreterError" and error.__cause__:
            error = error.__cause__
        if not isinstance(error, NotImplementedError):
            return False
        place: Any = error.__traceback__
        while place.tb_next:
            place = place.tb_next
        frame = place.tb_frame
        raised_there = dis.opname[frame.f_code.co_code[place.tb_lasti]] == "RAISE_VARARGS"
        by_interpreter = frame.f_globals.get("__name__") == "triton.runtime.interpreter"
        return raised_there and (by_interpreter or self._owns(frame.f_code.co_filename))


def _refuses_a_cpu(error: BaseException, report: traceback.TracebackException) -> bool:
    """As `assert x.is_cuda` does, or the same in two lines, or C++'s TORCH_CHECK."""
    condition = ""
    for last in report.stack[-1:]:
        before, line = (linecache.getline(last.filename, (last.lineno or 0) - back).strip() for back in (1, 0))
        condition = line if line.startswith("assert") else before if line.startswith("raise") else ""
    return bool(_ASKS_FOR_A_GPU.search(condition) or _SAYS_GPU.search(str(error)))


def _seed_hosts(seed: int, purpose: str) -> None:
    seed = derive_seed(seed, purpose, "host")
    random.seed(seed)
    numpy.random.seed(seed % (1 << 32))
    torch.manual_seed(seed)


def _use_own_build_folders(folder: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = cache / "kernel-arena" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        print(f"{root}: {error.strerror}, so nothing that is compiled will be kept")
        root = Path(tempfile.mkdtemp(prefix="kernel-arena-"))
    os.environ.update({variable: str(root / name) for variable, name in _BUILD_FOLDERS.items()})
    # A killed extension build leaves a lock that blocks every later one. It is stale if no other worker is here.
    presence = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for lock in root.glob("extensions/**/lock"):
            lock.unlink()
    except BlockingIOError:
        pass
    fcntl.flock(presence, fcntl.LOCK_SH)
    return root
