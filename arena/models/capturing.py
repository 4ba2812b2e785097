"""`arena.capture`: watches a module's real calls, and keeps what a problem needs to know of them."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import torch
from torch import nn

from arena.models import calls, problem_files, stopwatch
from arena.models.calls import Tensors
from arena.models.problem_files import Form, Shape
from arena.outcomes.errors import UsageError, unknown
from arena.tensors.strides import restrided
from arena.workspace import files
from arena.workspace.catalog import Workspace

log = logging.getLogger("arena")

MOST_SHAPES = 256  # later ones are passed over, since each holds a copy of its arguments


@contextmanager
def capture(
    model: nn.Module,
    target: type[nn.Module] | str,
    *,
    problem: str,
    workspace: str | Path = ".",
    max_bytes: int = 256 << 20,
) -> Iterator[None]:
    """Writes a problem from the calls that the block makes to a class of modules, or to those of a name or glob.

    The recordings take at most `max_bytes`, though there is always one.
    """
    space, modules = Workspace(workspace), _chosen(model, target)
    if not re.fullmatch(r"\w[\w-]{0,99}", problem):
        raise UsageError(f"{problem!r}: a problem's name is up to 100 letters, digits, _ and -")
    for taken in space.definitions.get(problem), space.root / "reference" / f"{problem}.py", space.recordings(problem):
        if taken and taken.exists():
            raise UsageError(f"{taken} exists already; choose another name for the problem")
    watcher, label = _Watcher(), target if isinstance(target, str) else target.__name__
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(watcher.before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(watcher.after, prepend=True))
        yield
    try:
        if not watcher.shapes:
            raise UsageError(watcher.obstacle or "the block never called it, or only under torch.compile")
        contents, covered = problem_files.of(problem, list(watcher.shapes.values()), target, max_bytes)
    except UsageError as error:
        raise UsageError(f"{label} cannot be captured: {error}") from error.__cause__
    files.create(space.root, contents)
    if covered < watcher.count:
        cause = watcher.obstacle or "they differ in their ranks, dtypes or settings, or have too many shapes"
        log.warning("%s leaves out %d of %d calls: %s", problem, watcher.count - covered, watcher.count, cause)


def _chosen(model: nn.Module, target: type[nn.Module] | str) -> list[nn.Module]:
    named = dict(model.named_modules())
    if isinstance(target, str):
        found = [part for name, part in named.items() if name == target or fnmatchcase(name, target)]
        found = found or [part for part in named.values() if target in (type(part).__name__, calls.class_name(part))]
        if not found:
            raise UsageError(unknown("submodule", target, named))
    elif not isinstance(target, type):
        raise UsageError(f"the target is a class of modules or a submodule's name, not a {type(target).__name__}")
    elif not (found := [part for part in named.values() if isinstance(part, target)]):
        raise UsageError(f"the model has no {target.__name__}")
    return found


@dataclass
class _Watcher:
    shapes: dict[Any, Shape] = field(default_factory=dict)
    count: int = 0
    obstacle: str = ""  # why some call could not be kept
    _open: list[tuple[Shape, Tensors, stopwatch.Span] | None] = field(default_factory=list)

    def before(self, module: nn.Module, positional: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if stopwatch.is_traced():
            return
        self.count += 1
        self._open.append(None)
        try:
            pattern = calls.pattern_of("", calls.Signature(module).bind(positional, keywords), tensors := Tensors())
            shape = self._shape(module, pattern, tensors)
        except UsageError as error:
            self.obstacle = str(error)
            return
        self._open[-1] = (shape, tensors, stopwatch.Span(tensors)) if shape else None

    def _shape(self, module: nn.Module, pattern: dict[str, Any], tensors: Tensors) -> Shape | None:
        arguments, paths = list(tensors), {}
        for path, weight in calls.weights_of(module).items():
            paths[name := calls.free_name(path, tensors)], tensors[name] = path, weight
        if not arguments:
            raise UsageError("it is called without a tensor")
        if len({x.device for x in tensors.values()}) > 1 or any(x.is_meta for x in tensors.values()):
            raise UsageError("its tensors are not all on one real device")
        if torch.is_autocast_enabled(tensors[arguments[0]].device.type):
            raise UsageError("it runs under autocast; convert the model to that dtype instead")
        for name, x in tensors.items():
            if type(x) not in (torch.Tensor, nn.Parameter) or x.layout != torch.strided or x.is_nested:
                raise UsageError(f"its {name} is no plain dense tensor")
        forms = {name: Form.of(tensor) for name, tensor in tensors.items()}
        key = type(module), repr(pattern), *forms.items()
        if key not in self.shapes and len(self.shapes) < MOST_SHAPES:
            copies = {
                name: restrided(tensors[name].detach(), tensors[name].stride(), device="cpu") for name in arguments
            }
            self.shapes[key] = Shape(module, pattern, paths, forms, copies, tensors[arguments[0]].device)
        return self.shapes.get(key)

    def after(self, module: nn.Module, positional: Any, returned: Any) -> None:
        if stopwatch.is_traced() or not (entered := self._open.pop()):
            return
        shape, _, span = entered
        span.end()
        shape.spans.append(span)
