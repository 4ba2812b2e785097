"""Recorded calls: workloads/<problem>/<name>.safetensors, with the scalar arguments in its metadata."""

from pathlib import Path

import msgspec

from arena.outcomes.errors import UsageError
from arena.workspace.problem import MAX_WORKLOADS, Problem, Workload

FORMAT = 1
METADATA_KEY = "kernel-arena"


class Call(msgspec.Struct):
    format: int
    values: dict[str, int | float | bool]  # axes and scalar inputs
    strides: dict[str, list[int]] = {}  # of tensors that were not contiguous
    offsets: dict[str, int] = {}  # in elements, of those that did not start at a multiple of 16 bytes


def add_to(problem: Problem, folder: Path) -> None:
    """They are extra workloads, so recording changes no rank."""
    files = sorted(folder.glob("*.safetensors"))
    if len(files) > MAX_WORKLOADS:
        raise UsageError(f"{folder}: {len(files)} recordings, past the limit of {MAX_WORKLOADS}")
    for file in files:
        if file.stem in problem.workloads:
            raise UsageError(f"{file}: {problem.file} has a workload of this name")
        problem.workloads[file.stem] = Workload(file.stem, "extra", read(file).values, tensors=str(file), recorded=True)


def read(file: Path) -> Call:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "numpy") as opened:
            call = msgspec.json.decode((opened.metadata() or {}).get(METADATA_KEY, "{}"), type=Call)
    except (OSError, SafetensorError, msgspec.DecodeError) as error:
        raise UsageError(f"{file}: not a recording: {error}") from None
    if call.format != FORMAT:
        raise UsageError(f"{file}: format {call.format} needs a newer kernel-arena")
    return call
