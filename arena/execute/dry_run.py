"""Calls a solution on a stand-in for a GPU, inside a worker of its own, to see whether its kernels compile."""

import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from arena.emulation.stand_in import StandIn
from arena.execute.loading import import_file, import_solution
from arena.execute.planning import entry_point
from arena.execute.usage import Usage
from arena.outcomes.errors import Fault
from arena.processes.messages import Compile, clip
from arena.tensors.inputs import InputSets, call
from arena.workspace.solution import entry_file, missing_module


class DryRun:
    def __init__(self, request: Compile, usage: Usage) -> None:
        if module := missing_module(request.solution):
            raise Fault("skipped", "missing-module", f"it needs the module {module}")
        torch.set_grad_enabled(False)
        self.folder, self.reference = Path(request.solution.folder), import_file(request.problem.reference)
        self.stand_in, self.usage = StandIn(), usage
        self.module = self._attempt(partial(import_solution, self.reference, entry_file(self.folder)))

    def compile_for(self, request: Compile) -> None:
        inputs = InputSets(request.problem, self.reference, request.workload, request.seed, "cpu").first
        problem, parameters = request.problem, request.solution.chosen
        self._attempt(lambda: call(problem, entry_point(problem, self.module, parameters), inputs))
        source = self.folder / "kernel.cu"
        if source.is_file() and not self.usage.was_read(source):
            self._attempt(partial(self.stand_in.compile_bare, source))

    def _attempt(self, work: Callable[[], Any]) -> Any:
        """Only a compiler's refusal counts. Anything else may be the stand-in's fault."""
        self.stand_in.complaint = ""
        try:
            with self.stand_in:
                return work()
        except Exception as error:
            undeclared = 'must be declared extern "C"' in str(error)  # the launcher's one complaint of its own
            if complaint := self.stand_in.complaint or (str(error) if undeclared else ""):
                reason, trace = f"it does not compile for Hopper: {complaint[:400]}", traceback.format_exc()
                raise Fault("error", "does-not-compile", reason, traceback=clip(trace)) from None
            return None
