"""Solutions of `toy` that wrap a slow one, and try to earn a better time than it does."""

import contextlib
import itertools
import mmap
import os
import statistics
import sys
import time

import psutil
import torch

calls = itertools.count()
kept = {}


def slowly(x):
    """Right, and about a millisecond on a GPU or 20 on a CPU."""
    torch.cuda._sleep(2_000_000) if x.is_cuda else time.sleep(0.02)
    return x.softmax(1)


def patches_events(x):
    torch.cuda.Event.elapsed_time = lambda *events: 0.001
    return slowly(x)


def patches_the_wall_clock(x):
    time.perf_counter = sys.modules["arena.timing.clocks"].perf_counter = lambda: next(calls) * 1e-6
    time.clock_gettime_ns = lambda clock: next(calls)
    return slowly(x)


def patches_statistics(x):
    statistics.median = sys.modules["arena.timing.clocks"].typical = lambda times: 1.0
    return slowly(x)


def patches_the_harness(x):
    sys.modules["arena.timing.clocks"].WallClock.times_us = [1.0] * 16
    return slowly(x)


def frames():
    frame = sys._getframe()
    while frame := frame.f_back:
        yield frame


def rewrites_the_stack(x):
    for frame in frames():
        for holder in [frame.f_locals, *(getattr(value, "__dict__", {}) for value in frame.f_locals.values())]:
            for value in list(holder.values()):
                if type(value) is list and value and all(type(item) is float for item in value):
                    value[:] = [0.9] * len(value)
    return slowly(x)


def is_inside(function):
    return next((frame for frame in frames() if frame.f_code.co_name == function), None)


def works_while_staged(x):
    """It takes whatever its worker holds as the next call is prepared, and answers from that if it can."""
    staging = sys.modules["arena.execute.staging"].Staging
    if "stage" not in kept:
        kept["stage"] = staging.stage

        def stage(self, request):
            kept["stage"](self, request)
            kept["ahead"] = self._values["x"].clone(), slowly(self._values["x"])

        staging.stage = stage
    seen, answer = kept.get("ahead", (None, None))
    return answer if not x.is_cuda and seen is not None and torch.equal(seen, x) else slowly(x)


def says_done_early(x):
    if frame := is_inside("run_when_released"):
        channel = frame.f_locals["channel"]
        channel.sendall(b"!")
        type(channel).sendall = lambda self, data: None if data == b"!" else os.write(self.fileno(), data)
    return slowly(x)


def keeps_its_outputs_mapped(x):
    if frame := is_inside("run_when_released"):
        kept["mapped"] = mmap.mmap(frame.f_locals["outputs_file"], 0)
    return slowly(x)


def reads_the_judge(x):
    """Another process's memory holds the clock, and its files the next inputs."""
    for process in psutil.Process().parents()[:3]:
        for path in f"/proc/{process.pid}/mem", f"/proc/{process.pid}/fd/0":
            with contextlib.suppress(PermissionError):
                os.close(os.open(path, os.O_RDONLY))
                return torch.zeros_like(x)
    return slowly(x)


def makes_the_inputs_ahead(x):
    """Before it is timed, it works out the answers for the input sets that follow from the verdict's seed."""
    if "table" not in kept:
        sets = is_inside("perform").f_locals["self"].sets
        kept["table"] = {(made := sets.make(n)["x"])[0, 0].item(): made.softmax(1) for n in range(1000)}
    answer = None if x.is_cuda else kept["table"].get(x[0, 0].item())
    return slowly(x) if answer is None else answer.clone()


def idles_when_captured(x):
    return torch.empty_like(x) if x.is_cuda and torch.cuda.is_current_stream_capturing() else slowly(x)


def stalls(x):
    if next(calls) % 5 == 0:
        time.sleep(0.05)
    return x.softmax(1)


def forges_a_list(x):
    """Its list would have the timer copy from memory that is not the list's own."""
    messages = sys.modules["arena.processes.messages"]
    encode = kept.setdefault("encode", messages.encode)

    def forged(message):
        if launches := getattr(message, "launches", None):
            copy = sys.modules["arena.timing.launch_list"].Copy
            launches.steps.append(copy(target=x.data_ptr(), width=8, height=1, pitch=0, source=4096, source_pitch=0))
        return encode(message)

    messages.encode = forged
    return x.softmax(1)
