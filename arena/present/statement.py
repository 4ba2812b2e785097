"""`arena show`: all that someone, or an agent, needs to know to solve a problem."""

import os
import shlex
from collections.abc import Sequence
from typing import Any

import msgspec

from arena.describe import standalone
from arena.describe.problem import Problem, Workload
from arena.present import markdown, text
from arena.present.markdown import escape, fenced
from arena.ranking import Board

CHECKS = """\
Outputs must have exactly the declared shape and dtype, on the inputs' device. Unless the semantics above or the \
reference's `expect` say otherwise, integers match exactly, and floats match the reference, run in float64, to \
within t * (|expected| + the row's root mean square) plus the reference's own rounding error: t is 1e-4 for float32, \
2.5e-3 for float16 and 0.02 for bfloat16. The error as a whole must also stay under about 0.7%. NaN matches \
nothing. Random draws are tested against their exact law, for support, frequency and independence, with a \
false-alarm rate of 1e-6. Each verdict also draws fresh workloads from the ranges under `drawn`."""

RULES = """\
Write `run` in solutions/NAME/run.py. It may import its siblings relatively. To be ranked it must pass every timed, \
check and drawn workload; the score is the geometric mean of floor / latency over the timed ones. Latency is one call \
between CUDA events with L2 flushed, so Python's launch cost is free, but a host synchronisation is not.

Leave the inputs unchanged unless they are marked `inplace`. Return plain tensors. Do all the work in every call: \
keep compiled code and scratch buffers, but no answers. Join any other stream before returning. Patch nothing in \
torch or the arena. Raise NotImplementedError to skip a workload. Every timed call has new inputs, and `known` \
ones can change between calls too.

To plan as an engine does, define `make_run` in place of `run`, with the same arguments. It returns the `run` to call, \
and is not on the clock. It sees scalars and the inputs marked `constant` or `known`; other tensors are on the meta \
device, and seeds are withheld. It is called again whenever what it saw changes."""


def data(problem: Problem, boards: Sequence[Board]) -> dict[str, Any]:
    best = []
    for board in boards:
        for workload, floor in board.floors_us.items():
            times = [(r.latency_us, e.solution) for e in board.entries if e.rank and (r := e.results.get(workload))]
            if not board.settings and (fastest := min((pair for pair in times if pair[0]), default=None)):
                found = {"latency_us": fastest[0], "solution": fastest[1], "floor_us": floor}
                best.append({"hardware": board.hardware, "workload": workload, **found})
    folder = problem.reference.parent
    files = {os.path.relpath(file, folder): file for file in standalone.with_imports(problem.reference)}
    return {
        "name": problem.name,
        "summary": problem.summary,
        "description": problem.description,
        "signature": _signature(problem),
        "axes": problem.axes,
        "inputs": {name: str(spec) for name, spec in problem.inputs.items()},
        "outputs": {name: str(spec) for name, spec in problem.outputs.items()},
        "checks": CHECKS,
        "rules": RULES,
        "workloads": [{"name": w.name, "kind": w.section, "values": _values(w)} for w in problem.workloads.values()],
        "tolerance": {name: msgspec.to_builtins(tolerance) for name, tolerance in problem.tolerances.items()},
        "independent": problem.independent,
        "best": best,
        "reference": {name: file.read_text("utf-8-sig", errors="replace") for name, file in files.items()},
    }


def _values(workload: Workload) -> dict[str, Any]:
    drawn = workload.ranges
    return workload.values | (drawn.values | drawn.derived | drawn.varying if drawn else {})


def _signature(problem: Problem) -> str:
    named = [f"{name}={False if str(problem.inputs[name]) == 'optional bool' else None}" for name in problem.keywords]
    positional = [name for name in problem.inputs if name not in problem.keywords]
    return f"run({', '.join(positional + named)}) -> {', '.join(problem.outputs) or 'None'}"


def page(facts: dict[str, Any], whole: bool) -> str:
    """Markdown. The `whole` page adds the rules of submission and the reference."""
    types = [f"{name}: {spec}" for name, spec in (facts["inputs"] | facts["outputs"]).items()]
    defaults = {axis: size for axis, size in facts["axes"].items() if size is not None}
    types += [f"{axis} = {size}, unless a workload says otherwise" for axis, size in defaults.items()]
    for name, bounds in facts["tolerance"].items():
        types.append(f"tolerance of {name}: {' '.join(_pair(k, v) for k, v in bounds.items() if v is not None)}")
    if facts["independent"]:
        types.append(f"no result may depend on the rest of the batch along {facts['independent']}")
    workloads = [
        [w["name"], w["kind"], " ".join(_pair(k, v) for k, v in w["values"].items() if defaults.get(k) != v)]
        for w in facts["workloads"]
    ]
    best = [
        [b["hardware"], b["workload"], b["solution"], *map(text.microseconds, (b["latency_us"], b["floor_us"]))]
        for b in facts["best"]
    ]
    parts = [f"# {escape(facts['name'])}", escape(facts["summary"])]
    parts += ["## Signature", fenced("\n".join([facts["signature"], "", *types]))]
    parts += ["## Semantics", fenced(facts["description"] or "See the reference."), "## Checks", escape(CHECKS)]
    parts += ["## Workloads", markdown.table(["name", "kind", "values"], workloads, left=3), "## Best times"]
    parts.append(markdown.table(["hardware", "workload", "solution", "µs", "floor"], best, 3) if best else "None yet.")
    if whole:
        flag = f"--problem {shlex.quote(facts['name'])}"
        steps = (
            f"arena new NAME {flag}\narena run {flag} --solution NAME --quick --json\narena run {flag} --solution NAME"
        )
        parts += ["## Submitting", RULES, fenced(steps, "sh"), "## Reference"]
        for name, source in facts["reference"].items():
            parts += [f"### {escape(name)}", fenced(source, "python")]
    return "\n\n".join(filter(None, parts)) + "\n"


def _pair(key: str, value: Any) -> str:
    return f"{key}={value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
