"""`arena.apply`: a captured problem's best solution takes the place of the modules' forward."""

import logging
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from arena.execute.loading import import_file
from arena.models import calls, loading, tracing
from arena.models.calls import Tensors
from arena.models.domain import Domain
from arena.outcomes.errors import UsageError
from arena.tensors.inputs import InputSets
from arena.workspace.catalog import Workspace
from arena.workspace.problem import Problem

log = logging.getLogger("arena")


class Applied:
    """`modules` names those that were replaced. Leaving a `with` block undoes it."""

    def __init__(self, replaced: dict[str, nn.Module]) -> None:
        self._replaced, self.modules = replaced, list(replaced)

    def undo(self) -> None:
        for module in self._replaced.values():
            _restore(module)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def apply(
    model: nn.Module,
    problem: str,
    solution: str | Path | None = None,
    *,
    workspace: str | Path = ".",
    results: str | Path | None = None,
) -> Applied:
    """Replaces each module that computes what the problem's reference does. `arena.load` chooses the solution.

    A module keeps its own forward for inputs that the solution was not judged on, and whenever gradients are needed.
    """
    space = Workspace(workspace)
    described = space.problem(problem)
    reference = import_file(described.reference)
    if not (captured := getattr(reference, "CAPTURED", None)):
        raise UsageError(f"{described.file} was not written by arena.capture, so it names no module; use arena.load")
    name, kernels = captured["class"].rpartition(".")[2], dict[torch.device, _Kernel]()
    forwards = {}
    for path, module in model.named_modules():
        if type(module).__name__ != name or not (path == captured["names"] or fnmatchcase(path, captured["names"])):
            continue
        device = next(
            iter(calls.weights_of(module).values() or calls.weights_of(model).values()), torch.empty(0)
        ).device
        if modes := _modes_that_agree(described, reference, module, device):
            where = str(space.root), str(space.results(results).resolve()), str(device)
            kernels[device] = kernels.get(device) or _Kernel(problem, solution, *where)
            forwards[path] = _Forward(module, kernels[device], modes)
    if not forwards:
        raise UsageError(
            f"the model has no {name} that computes what {described.reference} does, in its sizes and dtypes"
        )
    for forward in forwards.values():
        vars(forward.module)["forward"] = forward
    return Applied({path: forward.module for path, forward in forwards.items()})


def _restore(module: nn.Module) -> None:
    if isinstance(ours := vars(module).get("forward"), _Forward):
        del vars(module)["forward"]
        vars(module).update({"forward": ours.earlier} if ours.earlier else {})


def _modes_that_agree(problem: Problem, reference: Any, module: nn.Module, device: torch.device) -> list[bool]:
    """Of training and evaluation. Another instance of the class may have other sizes, or another epsilon."""
    captured, own = reference.CAPTURED, calls.weights_of(module)
    if set(own) != set(captured["weights"].values()):
        return []
    weights = {name: own[path] for name, path in captured["weights"].items()}
    workloads = sorted(
        (w for w in problem.workloads.values() if not w.ranges and not w.tensors), key=problem.input_bytes
    )
    fitting = (w for w in workloads if all(x.shape == problem.inputs[n].sizes(w.values) for n, x in weights.items()))
    if not (workload := next(fitting, None)):
        return []
    inputs, modes = InputSets(problem, reference, workload, 0, str(device)).first, []
    if any(inputs[name].dtype != weight.dtype for name, weight in weights.items()):
        return []
    states, applied = {part: part.training for part in module.modules()}, vars(module).get("forward")
    try:
        _restore(module)
        for training in False, True:
            for part in states:
                part.training = training
            if tracing.agrees(reference.run, module, captured["arguments"], captured["weights"], inputs | weights):
                modes.append(training)
    finally:
        vars(module).update({"forward": applied} if applied else {})
        for part, training in states.items():
            part.training = training
    return modes


class _Kernel:
    """The solution. A pickle only names it, and a model that is loaded where it is missing runs without it."""

    def __init__(self, problem: str, solution: str | Path | None, workspace: str, results: str, device: str) -> None:
        self._origin = problem, solution, workspace, results, device
        described = Workspace(workspace).problem(problem)
        captured = import_file(described.reference).CAPTURED
        self.arguments, self.result, self.paths = (captured[key] for key in ("arguments", "result", "weights"))
        self.inputs, self.outputs, self.domain = (
            list(described.inputs),
            list(described.outputs),
            Domain(described, device),
        )
        self.run = loading.load(problem, solution, workspace=workspace, results=results, device=device)

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel_if_any, self._origin

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def _kernel_if_any(*origin: Any) -> _Kernel | None:
    try:
        return _Kernel(*origin)
    except UsageError as error:
        log.warning("The model runs without its solution of %s: %s", origin[0], error)
        return None


class _Forward:
    signature: calls.Signature

    def __init__(self, module: nn.Module, kernel: _Kernel | None, modes: list[bool]) -> None:
        self.module, self.kernel, self.modes = module, kernel, modes
        earlier = vars(module).get("forward")
        self.earlier: Callable[..., Any] | None = earlier.earlier if isinstance(earlier, _Forward) else earlier
        self.signature = earlier.signature if isinstance(earlier, _Forward) else calls.Signature(module)
        self.children = [(part, key, child) for part in module.modules() for key, child in part.named_children()]
        places = {name: path.rpartition(".") for name, path in (kernel.paths if kernel else {}).items()}
        self.weights = [(name, module.get_submodule(owner), key) for name, (owner, _, key) in places.items()]

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        if (kernel := self.kernel) is not None and (inputs := self._inputs(kernel, positional, keywords)) is not None:
            returned = kernel.run(*inputs)
            outputs = [returned] if isinstance(returned, Tensor) else returned or []
            return calls.filled(kernel.result, dict(zip(kernel.outputs, outputs, strict=False)))
        if self.earlier is not None:
            return self.earlier(*positional, **keywords)
        return type(self.module).forward(self.module, *positional, **keywords)

    def _inputs(self, kernel: _Kernel, positional: tuple[Any, ...], keywords: dict[str, Any]) -> list[Tensor] | None:
        """None where the module's own forward must serve."""
        found: Tensors = {}
        if self.module.training not in self.modes or torch.is_autocast_enabled(kernel.domain.device_type):
            return None
        if not calls.matches(kernel.arguments, self.signature.bind(positional, keywords), found):
            return None
        for part, key, child in self.children:  # an adapter may have taken a layer's place, or a hook may watch it
            if part._modules.get(key) is not child or child._forward_hooks or child._forward_pre_hooks:
                return None
        for name, owner, key in self.weights:
            found[name] = getattr(owner, key)
        inputs = [found[name] for name in kernel.inputs]
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
            return None
        return inputs if kernel.domain.holds(inputs) else None
