"""Tries an imported reference inside a worker, so that what cannot work is refused before anyone solves it."""

import time
from pathlib import Path

from torch._subclasses.fake_tensor import FakeTensorMode

from arena.execute.loading import import_file
from arena.execute.usage import Usage
from arena.judge.oracle import Oracle
from arena.outcomes.errors import ArenaError, Fault
from arena.tensors.inputs import InputSets, call
from arena.workspace import definition, staleness

SMALL_BYTES, SECONDS = 16 << 20, 1  # workloads are run for real while they are this small, and this time lasts


def load(file: str) -> None:
    import_file(definition.load(Path(file), {}).reference)


def faults(file: str) -> dict[str, str]:
    """By workload. If the smallest is too large to run, it is tried on tensors without values."""
    problem, began = definition.load(Path(file), {}), time.monotonic()
    reference, usage = import_file(problem.reference), Usage(staleness.Roots(file, problem, None))
    found: dict[str, str] = {}
    sizes = {w.name: problem.input_bytes(w) + problem.output_bytes(w.values) for w in problem.workloads.values()}
    ordered = sorted((w for w in problem.workloads.values() if w.kind == "timed"), key=lambda w: sizes[w.name])
    for number, workload in enumerate(ordered):
        if number > len(found) and (sizes[workload.name] > SMALL_BYTES or time.monotonic() - began > SECONDS):
            break
        try:
            if sizes[workload.name] <= SMALL_BYTES:
                Oracle(problem, reference, workload, 0, "cpu", usage).require_usable()
                continue
            with FakeTensorMode(allow_non_fake_inputs=True):
                call(problem, reference.run, InputSets(problem, reference, workload, 0, "cpu").first)
        except (ArenaError, NameError, ImportError, ValueError) as error:
            found[workload.name] = str(error).replace(f"{problem.reference.parent}/", "")
        except (Fault, RuntimeError, AssertionError, TypeError, IndexError, KeyError, AttributeError):
            break  # it needs a GPU, or values
    return found
