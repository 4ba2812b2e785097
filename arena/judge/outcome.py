"""How one workload ended, and the Result that is built from that."""

import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from arena.judge.bench import Bench
from arena.judge.job import Job
from arena.judge.timing import Measured
from arena.judge.trial import Evidence
from arena.outcomes.errors import Fault
from arena.outcomes.result import METHOD, DrawnWorkload, Failure, Kernels, Result, encode
from arena.workspace import staleness
from arena.workspace.problem import Workload
from arena.workspace.solution import Solution, required_versions

_FIGURES = "latency_us", "floor_us", "timing", "work", "draws", "tolerance_used"


class Outcome(msgspec.Struct, frozen=True):
    fault: Fault | None = None
    evidence: Evidence = Evidence()
    measured: Measured | None = None
    kernels: Kernels | None = None
    earlier: list[str] = []  # the workloads that the same worker had met, if the fault may need them
    drawn: DrawnWorkload | None = None  # the one that failed
    drawn_workloads: int | None = None  # how many passed
    files: dict[str, str] = {}
    log: str = ""  # of a pass


def result_of(bench: Bench, job: Job, solution: Solution, workload: Workload, outcome: Outcome) -> Result:
    own = {} if solution.fault else staleness.of_solution(Path(solution.folder), outcome.files)
    files = staleness.merged(bench.usage.files(), own)
    ending = _failing(bench, job, solution, workload, outcome) if outcome.fault else _passing(outcome)
    # One draw can fail its family, but not pass it.
    alone = workload.only is not None and ending["status"] in ("passed", "skipped")
    found = Result(
        **ending,
        problem=job.problem.name,
        solution=solution.name,
        workload=f"{workload.name}/{workload.only}" if alone else workload.name,
        hardware=bench.device.hardware,
        kind=workload.kind,
        settings=job.problem.settings,
        parameters=solution.chosen,
        path=solution.path,
        author=solution.author,
        description=solution.description,
        seed=job.seed,
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        not_before=job.not_before,
        run=job.run,
        sandboxed=bool(job.sandbox),
        versions=bench.device.versions | required_versions(solution.requires),
        solution_digest=staleness.of_files(files),
        workload_digest=bench.workload_digests[workload.name],
        method=METHOD,
        files=files,
    )
    try:
        encode(found)
    except ValueError as error:  # the solution's process has a say in the times and in the place of a failure
        return _without_figures(found, str(error).removeprefix("not a result: "))
    return found


def _without_figures(result: Result, cause: str) -> Result:
    failure = result.failure and msgspec.structs.replace(result.failure, place={})
    bare = msgspec.structs.replace(result, failure=failure, **dict.fromkeys(_FIGURES))
    if result.status == "passed":
        bare.status, bare.failure = "error", Failure(phase="timing", code="bad-reply")
        bare.reason = f"its worker reported a figure that cannot be true: {cause}"
    return bare


def _passing(outcome: Outcome) -> dict[str, Any]:
    evidence, measured = outcome.evidence, outcome.measured
    return {
        "status": "passed",
        "reason": "checked under Triton's interpreter, and not timed" if evidence.interpreted else "",
        "latency_us": measured and measured.latency_us,
        "floor_us": measured and measured.floor_us,
        "timing": measured and measured.timing,
        "work": measured and measured.work,
        "kernels": outcome.kernels,
        "log": outcome.log,
        "draws": evidence.sample and evidence.sample.summary(),
        "tolerance_used": evidence.tolerance_used and float(f"{evidence.tolerance_used:.3g}"),
        "reuses_output": evidence.reuses_output,
        "drawn_workloads": outcome.drawn_workloads,
    }


def _failing(bench: Bench, job: Job, solution: Solution, workload: Workload, outcome: Outcome) -> dict[str, Any]:
    fault, drawn = outcome.fault, outcome.drawn
    assert fault
    failure, reason = Failure(phase=fault.phase or "load", code=fault.code), fault.reason
    if drawn and fault.phase != "load":
        reason += f" (drawn: {_describe(drawn, fault.place.get('input_set'))})"
    if fault.status != "skipped":
        failure.place, failure.traceback, failure.log = fault.place, fault.traceback, fault.log
        failure.drawn = drawn if fault.phase != "load" else None
        failure.command = _command(bench, job, solution, workload, outcome)
        if outcome.earlier and fault.status != "timeout":
            reason += "; it passed when tried again in a fresh worker, so earlier calls may matter"
    return {"status": fault.status, "reason": reason, "failure": failure, "draws": fault.draws}


def _describe(drawn: DrawnWorkload, input_set: object) -> str:
    values = dict(drawn.values)
    if isinstance(input_set, int) and (variants := values.pop("varying", None)):
        values |= variants[input_set % len(variants)]
    return ", ".join(f"{key}={msgspec.json.encode(value).decode()}".replace('"', "") for key, value in values.items())


def _command(bench: Bench, job: Job, solution: Solution, workload: Workload, outcome: Outcome) -> str:
    """Repeats a failure: the inputs and the solution's seed follow from the seed and the workload's name."""
    drawn, source, flags = outcome.drawn, solution.source, []
    if Path(job.workspace) != Path.cwd():
        flags = ["--workspace", job.workspace]
        source = str(Path(job.workspace, solution.path)) if solution.path else source
    for axis, value in job.problem.settings.items():
        flags += ["--set", f"{axis}={value}"]
    if outcome.fault and outcome.fault.status == "timeout":
        flags += ["--timeout", f"{job.timeout:g}", "--compile-timeout", f"{job.compile_timeout:g}"]
    flags += ["--effort", f"{job.effort:g}"] * (job.effort != 1) + ["--quick"] * job.quick
    flags += ["--sandbox"] * bool(job.sandbox)
    names = [*outcome.earlier, f"{workload.name}/{drawn.number}" if drawn else workload.name]
    timed = job.timed and any(each.is_timed for each in job.workloads if each.name in names)
    words = ["arena", "run" if timed else "check", "--problem", job.problem.name, "--solution", source]
    words += [word for name in names for word in ("--workload", name)]
    words += ["--seed", str(drawn.seed if drawn else job.seed), "--device", bench.device.name]
    return shlex.join(words + flags)
