"""`arena show`: all that someone, or an agent, needs to know to solve a problem."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from arena.boards.ranking import Board
from arena.present import markdown, text
from arena.present.markdown import escape, fenced
from arena.workspace import standalone
from arena.workspace.problem import Problem, Workload

CHECKS = """\
Outputs must have exactly the declared shape and dtype, on the inputs' device. Unless the semantics above or the \
reference's `expect` say otherwise, integers match exactly, and floats match the reference, run in float64, to \
within t * (|expected| + the row's root mean square) plus the reference's own rounding error: t is 1e-4 for float32, \
2.5e-3 for float16 and 0.02 for bfloat16. The error as a whole must also stay under about 0.7%. NaN matches \
nothing. Random draws are tested against their exact law, for support, frequency and independence, with a \
false-alarm rate of 1e-6. Each verdict also draws fresh workloads from the ranges under `drawn`."""

RULES = """\
Write `run` in solutions/NAME/run.py. It may import its siblings relatively. To be ranked it must pass every timed, \
check and drawn workload; the score is the geometric mean of floor / latency over the timed ones. On a GPU, one call \
is captured in a CUDA graph, and another process times its launches with L2 flushed, so Python's cost is free. Launch \
on torch's current stream and never wait for the GPU: a call that cannot be captured is self-timed, and ranks last. \
While it is captured, a `seed` is a tensor on the GPU.

Leave the inputs unchanged unless they are marked `inplace`. Return plain tensors. Do all the work in every call: \
keep compiled code and scratch buffers, but no answers. Join any other stream before returning. \
Raise NotImplementedError to skip a workload. Every timed call has new inputs, and `known` \
ones can change between calls too.

To plan as an engine does, define `make_run` in place of `run`, with the same arguments. It returns the `run` to call, \
and is not on the clock. It sees scalars and the inputs marked `constant` or `known`; other tensors are on the meta \
device, and seeds are withheld. It is called again whenever what it saw changes."""

ROLES = """\
A `constant` input stays the same from call to call, like weights. A `known` one is on the host in an engine. A `seed` \
differs for each call, an `inplace` input is changed by design, and an `optional` one may be None."""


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
        "values": problem.values,
        "signature": _run_signature(problem),
        "axes": problem.axes,
        "inputs": {name: str(spec) for name, spec in problem.inputs.items()},
        "outputs": {name: str(spec) for name, spec in problem.outputs.items()},
        "checks": CHECKS,
        "rules": RULES,
        "workloads": [{"name": w.name, "kind": w.section, "values": w.written} for w in problem.workloads.values()],
        "tolerance": {name: msgspec.structs.asdict(tolerance) for name, tolerance in problem.tolerances.items()},
        "independent": problem.independent,
        "range": {name: f"{low:g}..{high:g}" for name, (low, high) in problem.bounds.items()},
        "own_kernel": problem.needs_own_kernel,
        "best": best,
        "reference": {name: file.read_text("utf-8-sig", errors="replace") for name, file in files.items()},
    }


def _run_signature(problem: Problem) -> str:
    named = [f"{name}={False if str(problem.inputs[name]) == 'optional bool' else None}" for name in problem.keywords]
    positional = [name for name in problem.inputs if name not in problem.keywords]
    return f"run({', '.join(positional + named)}) -> {', '.join(problem.outputs) or 'None'}"


def types(facts: dict[str, Any]) -> str:
    lines = [f"{name}: {spec}" for name, spec in (facts["inputs"] | facts["outputs"]).items()]
    lines += [f"{axis} = {size}, unless a workload says otherwise" for axis, size in facts["axes"].items() if size]
    for name, bounds in facts["tolerance"].items():
        given = (_pair(key, bound) for key, bound in bounds.items() if bound or (bound == 0 and key != "outliers"))
        lines.append(f"tolerance of {name}: {' '.join(given)}")
    lines += [f"the values of {name} lie in {text}" for name, text in facts["range"].items()]
    if facts["own_kernel"]:
        lines.append("a solution must launch a kernel that its own files define")
    if facts["independent"]:
        lines.append(f"no result may depend on the rest of the batch along {facts['independent']}")
    return "\n".join([facts["signature"], "", *lines])


def workload_rows(facts: dict[str, Any]) -> list[list[str]]:
    return [
        [w["name"], w["kind"], " ".join(_pair(k, v) for k, v in w["values"].items() if facts["axes"].get(k) != v)]
        for w in facts["workloads"]
    ]


def default_kinds(problem: Problem) -> dict[str, str]:
    """The kinds of input that the reference takes by default."""
    return {key: value for key, value in standalone.parameters(problem.reference).items() if isinstance(value, str)}


def in_words(workload: Workload, board: Board, kinds: dict[str, str]) -> str:
    values = workload.values | board.settings
    return ", ".join(_pair(*pair) for pair in (values | kinds | values).items())


def inputs_of(problem: Problem, workload: Workload, board: Board) -> str:
    """As a current result saw them, or else as the definition gives them."""
    for entry in board.entries:
        if entry.latency_us(workload.name) and (work := entry.results[workload.name].work):
            return "; ".join(f"{name}: {form}" for name, form in work.inputs.items())
    forms = {name: str(spec) for name, spec in problem.inputs.items() if spec.shape and "optional" not in spec.roles}
    for name, spec in ((name, problem.inputs[name]) for name in forms):
        with suppress(KeyError, ValueError):
            forms[name] = f"{'|'.join(spec.dtypes)}{list(spec.sizes(workload.values | board.settings))}"
    return "; ".join(f"{name}: {form}" for name, form in forms.items())


def page(facts: dict[str, Any], whole: bool) -> str:
    """Markdown. The `whole` page adds the rules of submission and the reference."""
    best = [
        [b["hardware"], b["workload"], b["solution"], *map(text.microseconds, (b["latency_us"], b["floor_us"]))]
        for b in facts["best"]
    ]
    parts = [f"# {escape(facts['name'])}", escape(facts["summary"])]
    parts += ["## Signature", fenced(types(facts)), ROLES]
    parts += ["## Semantics", fenced(facts["description"] or "See the reference."), "## Checks", escape(CHECKS)]
    parts += ["## Workloads", facts["values"] and fenced(facts["values"])]
    parts += [markdown.table(["name", "kind", "values"], workload_rows(facts), left=3), "## Best times"]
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
    if key == "varying" and isinstance(value, dict):
        return f"(drawn again for each call: {'; '.join(_pair(*pair) for pair in value.items())})"
    return f"{key}={_in_words(value)}"


def _in_words(value: Any) -> str:
    if isinstance(value, dict):
        choices = list(dict.fromkeys(map(_in_words, value.get("any", value))))
        return f"({' or '.join(choices)})" if choices[1:] else choices[0]
    if isinstance(value, list):
        return f"[{', '.join(map(_in_words, value))}]"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
