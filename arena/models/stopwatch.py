"""Times modules' calls as a model runs, for `arena profile SCRIPT` and `arena.capture`."""

import runpy
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low
from typing import Any

import msgspec
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from arena.models.calls import class_name
from arena.outcomes.errors import UsageError


class Span:
    """On a GPU it is read from events, so that the model never waits for it."""

    def __init__(self, arguments: Any) -> None:
        self._on_gpu = any(isinstance(leaf, torch.Tensor) and leaf.is_cuda for leaf in tree_leaves(arguments))
        self._marks = [self._now()]

    def end(self) -> None:
        self._marks.append(self._now())

    def _now(self) -> Any:
        return torch.cuda.current_stream().record_event(torch.cuda.Event(True)) if self._on_gpu else time.perf_counter()

    @property
    def ms(self) -> float:
        start, end = self._marks
        if not self._on_gpu:
            return 1e3 * (end - start)
        end.synchronize()
        return start.elapsed_time(end)


def steady_total(times: Sequence[float]) -> float:
    """Of like calls. The median leaves out a first call's warm-up."""
    return median_low(times) * len(times)


def is_traced() -> bool:
    return torch.compiler.is_compiling() or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


class ModuleCost(msgspec.Struct):
    module: str  # its class
    calls: int = 0
    ms: float = 0  # with its submodules
    own_ms: float = 0  # without them


def profile_script(script: Path, arguments: Sequence[str]) -> tuple[list[ModuleCost], str]:
    """Runs it here as `__main__`. Gives its classes of modules, the costliest first, and its error if it had one."""
    if not script.is_file():
        raise UsageError(f"{script}: no such file")
    open_calls: list[tuple[nn.Module, Span, list[Span]]] = []
    finished: dict[tuple[Any, ...], list[tuple[Span, list[Span]]]] = defaultdict(list)

    def before(module: nn.Module, positional: Any) -> None:
        if not is_traced():
            open_calls.append((module, Span([positional, next(module.parameters(), None)]), []))

    def after(module: nn.Module, positional: Any, output: Any) -> None:
        if not is_traced() and open_calls and open_calls[-1][0] is module:
            _, span, children = open_calls.pop()
            span.end()
            shapes = [leaf.shape for leaf in tree_leaves([positional, output]) if isinstance(leaf, torch.Tensor)]
            finished[class_name(module), *shapes].append((span, children))
            for _, _, siblings in open_calls[-1:]:
                siblings.append(span)

    hooks = nn.modules.module
    with hooks.register_module_forward_pre_hook(before), hooks.register_module_forward_hook(after, always_call=True):
        error = _run_as_main(script, arguments)
    costs: dict[str, ModuleCost] = {}
    for (name, *_), calls in finished.items():
        cost = costs.setdefault(name, ModuleCost(name))
        cost.calls += len(calls)
        cost.ms += steady_total([span.ms for span, _ in calls])
        cost.own_ms += steady_total([max(span.ms - sum(child.ms for child in children), 0) for span, children in calls])
    return sorted(costs.values(), key=lambda cost: -cost.own_ms), error


def _run_as_main(script: Path, arguments: Sequence[str]) -> str:
    earlier = sys.argv, sys.path
    sys.argv, sys.path = [str(script), *arguments], [str(script.resolve().parent), *sys.path]
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as ending:
        return f"it exited with {ending.code}" if ending.code else ""
    except Exception:
        return traceback.format_exc()
    finally:
        sys.argv, sys.path = earlier
    return ""
