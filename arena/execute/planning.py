"""Solutions that plan: `make_run` sees what an engine has on the host, and returns the `run` to call."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from arena.execute.loading import import_file
from arena.outcomes.errors import Fault
from arena.outcomes.result import Settings
from arena.tensors.dtypes import bits
from arena.tensors.inputs import Inputs, call, layout
from arena.workspace.problem import Problem

Run = Callable[..., Any]


def shown_inputs(problem: Problem) -> set[str]:
    scalars = [name for name, spec in problem.inputs.items() if spec.shape is None]
    return {*scalars, *problem.inputs_with("known"), *problem.inputs_with("constant")} - set(
        problem.inputs_with("seed")
    )


def require_some_hidden(problem: Problem, inputs: Inputs) -> None:
    shown = shown_inputs(problem)
    if all(name in shown or value is None for name, value in inputs.items()):
        reason = "every input is known or constant, so `make_run` could do all the work; define `run`"
        raise Fault("error", "cannot-plan", reason)


class Planner:
    """Keeps a plan for as long as all that `make_run` saw stays the same."""

    def __init__(self, problem: Problem, make_run: Callable[..., Run]) -> None:
        self.problem, self.make_run = problem, make_run
        self.seeds, self.known = problem.inputs_with("seed"), problem.inputs_with("known")
        self.shown = shown_inputs(problem)
        self._run: Run | None = None
        self._seen: Inputs = {}  # held, so that no other tensor can take their addresses
        self._identities: list[Any] = []
        self._known_values: dict[str, Tensor] = {}

    def run_for(self, inputs: Inputs, afresh: bool = False) -> Run:
        identities = [self._identity(name, value) for name, value in inputs.items()]
        known = self._known_values.items()
        same = identities == self._identities and all(torch.equal(bits(inputs[name]), value) for name, value in known)
        if self._run and same and not afresh:
            return self._run
        require_some_hidden(self.problem, inputs)
        self._run = None
        self._seen = {name: value if name in self.shown else _hidden(value) for name, value in inputs.items()}
        tensors = [name for name in self.known if isinstance(inputs[name], Tensor)]
        self._known_values = {name: bits(inputs[name]).clone() for name in tensors}
        run = call(self.problem, self.make_run, self._seen)
        if not callable(run):
            raise Fault("error", "no-run", f"`make_run` returned a {type(run).__name__}, not a function")
        self._run, self._identities = run, identities
        return run

    def __call__(self, *positional: Any, **named: Any) -> Any:
        """Takes the problem's arguments, like a solution that does not plan."""
        given = dict(zip(self.problem.inputs, positional, strict=False)) | named
        return self.run_for({name: given.get(name) for name in self.problem.inputs})(*positional, **named)

    def _identity(self, name: str, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value is None if name in self.seeds else value
        if name not in self.shown:
            return layout(value)[:3], value.device
        edits = 0 if value.is_inference() or name in self.known else value._version
        return layout(value), value.device, value.data_ptr(), edits


def entry_point(problem: Problem, module: ModuleType, parameters: Settings) -> Run:
    """A solution's own `run`, or a Planner, or what the reference's `adapt` makes of its module."""
    if callable(getattr(module, "run", None)):
        return _given(module.run, parameters)
    if callable(getattr(module, "make_run", None)):
        return Planner(problem, _given(module.make_run, parameters))
    adapt = getattr(import_file(problem.reference), "adapt", None)
    if adapt and (adapted := adapt(module)):
        return adapted
    raise Fault("error", "no-run", "run.py defines no function `run`, and no `make_run`")


def _given(function: Run, parameters: Settings) -> Run:
    return partial(function, **parameters) if parameters else function


def _hidden(value: Any) -> Tensor | None:
    if not isinstance(value, Tensor):
        return None
    return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
