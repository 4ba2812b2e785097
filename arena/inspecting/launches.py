"""One call of a solution in this process, and the launches that it makes."""

import ctypes
import json
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from arena.emulation.interpreter import Interpreter
from arena.execute.loading import import_file, import_solution
from arena.execute.planning import Planner, entry_point
from arena.judge.job import Job
from arena.judge.oracle import blaming_reference
from arena.kernels.runtime.driver import libcuda
from arena.tensors.inputs import InputSets, call, check_arguments, derive_seed, duplicate
from arena.timing.clocks import instruments_of
from arena.timing.device import Device
from arena.workspace import drawing
from arena.workspace.solution import Solution, entry_file

_LOCAL_SIZE_BYTES = 3  # CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
_KERNEL_NODE_BYTES = 128  # room for CUDA_KERNEL_NODE_PARAMS, which starts with the function


def prepare(job: Job, solution: Solution, device: Device, input_set: int) -> Callable[[], Any]:
    """A call of the solution on the very inputs, and with the torch seed, that the judge gives it."""
    (workload,) = job.workloads
    if workload.ranges:
        workload = drawing.draw(job.problem, workload, job.seed, device.hardware, workload.only or 0)
    if not instruments_of(device.name):
        Interpreter()
    with blaming_reference(job.problem, f"on {workload.name}"):
        reference = import_file(job.problem.reference)
        check_arguments(job.problem, reference, workload)
        inputs = InputSets(job.problem, reference, workload, job.seed, device.name).make(input_set)
    torch.set_grad_enabled(False)
    run = entry_point(job.problem, import_solution(reference, entry_file(solution.folder)), solution.chosen)
    torch.manual_seed(derive_seed(job.seed, workload.name, "solution"))
    inputs = {name: duplicate(value) for name, value in inputs.items()}
    return partial(call, job.problem, run.run_for(inputs) if isinstance(run, Planner) else run, inputs)


def for_outer_tool(work: Callable[[], Any], device: Device) -> None:
    """The first call compiles. ncu sees only the second; compute-sanitizer sees both."""
    work()
    if device.type == "cuda":
        with torch.cuda.profiler.profile():
            work()
            torch.cuda.synchronize()


def measure(work: Callable[[], Any], device: Device) -> dict[str, Any]:
    """The fields of a Profile."""
    work()
    gpu = instruments_of(device.name)
    if gpu:
        gpu.flush_l2()
        torch.cuda.synchronize()
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * bool(gpu)]
    with tempfile.NamedTemporaryFile(suffix=".json") as file, warnings.catch_warnings(action="ignore"):
        with torch.profiler.profile(activities=activities, profile_memory=True) as profiler:  # noqa: SIM117
            with torch.profiler.record_function("arena call"):
                work()
        profiler.export_chrome_trace(file.name)
        events = sorted(json.loads(Path(file.name).read_bytes())["traceEvents"], key=lambda event: event.get("ts", 0))
    whole = next(event for event in events if event["name"] == "arena call" and event["cat"] == "user_annotation")
    operators = list(_outermost([event for event in events if event.get("cat") == "cpu_op"]))
    waits = [
        next((f"{op['name']}: " for op in operators if _starts_during(event, op)), "") + event["name"]
        for event in events
        if event.get("cat") in ("cuda_runtime", "cuda_driver")
        and "Synchronize" in event["name"]
        and _starts_during(event, whole)
    ]
    held = peak = 0
    for event in events:
        if event["name"] == "[memory]" and bool(event["args"]["Device Type"]) == bool(gpu):
            held += event["args"]["Bytes"]
            peak = max(peak, held)
    found = {"synchronisations": waits, "peak_bytes": peak}
    if not gpu:
        return found | {"launches": [{"name": event["name"], "us": event["dur"]} for event in operators]}
    spills = _spills(work)
    launches = [
        {
            "name": event["name"],
            "us": event["dur"],
            "grid": event["args"].get("grid"),
            "block": event["args"].get("block"),
            "registers": event["args"].get("registers per thread"),
            "shared_bytes": event["args"].get("shared memory"),
            "spill_bytes": spills.get(event["name"]),
        }
        for event in events
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")
    ]
    return found | {"launches": launches}


def _starts_during(inner: dict[str, Any], outer: dict[str, Any]) -> bool:
    return bool(outer["ts"] <= inner["ts"] < outer["ts"] + outer["dur"])


def _outermost(events: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    last = None
    for event in events:
        if last is None or not _starts_during(event, last):
            yield (last := event)


@contextmanager
def _refusing_to_synchronise() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _spills(work: Callable[[], Any]) -> dict[str, int]:
    """The profiler does not report local memory. A captured graph names each function, and the driver knows it."""
    graph, found = torch.cuda.CUDAGraph(keep_graph=True), {}
    try:
        with torch.cuda.graph(graph), _refusing_to_synchronise(), suppress(RuntimeError):
            work()
    except RuntimeError:
        return {}
    driver, handle, count = libcuda(), ctypes.c_void_p(graph.raw_cuda_graph()), ctypes.c_size_t()
    driver.cuGraphGetNodes(handle, None, ctypes.byref(count))
    nodes = (ctypes.c_void_p * count.value)()
    driver.cuGraphGetNodes(handle, nodes, ctypes.byref(count))
    for node in nodes:
        parameters, name, size = ctypes.create_string_buffer(_KERNEL_NODE_BYTES), ctypes.c_char_p(), ctypes.c_int()
        if driver.cuGraphKernelNodeGetParams_v2(ctypes.c_void_p(node), parameters):
            continue  # a copy or a fill
        function = ctypes.c_void_p.from_buffer(parameters)
        if not driver.cuFuncGetName(ctypes.byref(name), function):
            driver.cuFuncGetAttribute(ctypes.byref(size), _LOCAL_SIZE_BYTES, function)
            symbol = (name.value or b"").decode()
            found[torch._C._demangle(symbol) if symbol.startswith("_Z") else symbol] = size.value
    return found
