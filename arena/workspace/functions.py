"""A Python function as a solution's files, so that a worker can run it even if it comes from a notebook."""

import inspect
import io
import itertools
import linecache
import pickle
import re
import secrets
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import PathFinder
from operator import call
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from arena.outcomes.errors import UsageError
from arena.workspace import files

Candidate = str | Path | Callable[..., Any]

_RUN = '''"""Calls a function that was pickled by this version of Python. source.py shows it, and is not run."""

import linecache
import pathlib
import sys

import cloudpickle

with pathlib.Path(__file__).with_name("function.pickle").open("rb") as _file:
    _paths, _sources = cloudpickle.load(_file)
    sys.path += [path for path in _paths if path not in sys.path]
    linecache.cache.update(_sources)  # for Triton, and for tracebacks
    run = cloudpickle.load(_file)
'''
_JIT_OPTIONS = "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline"


def as_paths(candidates: Sequence[Candidate], folder: Path) -> list[str | Path]:
    """Each function gets a folder of its name in that one, in place of an earlier function's."""
    found: list[str | Path] = []
    for candidate in candidates:
        if not callable(candidate):
            found.append(candidate)
            continue
        names = (f"{name_of(candidate)}{f'-{number}' * (number > 1)}" for number in itertools.count(1))
        own = next(folder / name for name in names if folder / name not in found)
        if own.exists() and not (own / "function.pickle").exists():
            raise UsageError(f"{own} exists already, and holds no function")
        contents, draft = files_of(candidate), folder / f".{secrets.token_hex(8)}"
        try:
            files.create(draft, contents)
            files.swap_in(draft, own)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        found.append(own)
    return found


def name_of(function: Callable[..., Any]) -> str:
    function = function.func if isinstance(function, partial) else function
    return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))[:100] or "function"


def files_of(function: Callable[..., Any]) -> dict[str, bytes]:
    """What a worker can import is only named. The rest goes along, with the globals that it uses as they are now."""
    pickler, module = _Pickler(body := io.BytesIO()), inspect.getmodule(function)
    is_hidden = module and _is_hidden_from_workers(module.__name__)
    if is_hidden:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickler.dump(function)
    except Exception as error:  # any object's own code may refuse
        raise UsageError(f"{name_of(function)} cannot be sent to a worker: {error}") from None
    finally:
        if is_hidden:
            cloudpickle.unregister_pickle_by_value(module)
    header = pickle.dumps(([str(Path(path).absolute()) for path in sys.path], pickler.lines))
    source = "\n\n".join(pickler.sources)
    return {"run.py": _RUN.encode(), "function.pickle": header + body.getvalue(), "source.py": source.encode()}


def _is_hidden_from_workers(module: str) -> bool:
    """As a test file can be, or one that was loaded by its path."""
    top = module.partition(".")[0]
    return top not in {"__main__", "arena", *sys.stdlib_module_names} and not PathFinder.find_spec(top)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.lines: dict[str, tuple[int, None, list[str], str]] = {}  # as in linecache
        self.sources: dict[str, None] = {}

    def reducer_override(self, value: Any) -> Any:
        if remade := _recipe(value):
            return call, remade
        reduced = super().reducer_override(value)
        is_wanted = reduced is not NotImplemented or not self.sources
        if isinstance(value, FunctionType) and is_wanted:
            file = value.__code__.co_filename
            with suppress(OSError):
                self.sources[textwrap.dedent(inspect.getsource(value))] = None
            if reduced is not NotImplemented and (lines := linecache.getlines(file, value.__globals__)):
                self.lines[file] = 0, None, lines, file
        return reduced


def _recipe(value: Any) -> tuple[Any, ...] | None:
    """A function and its arguments, for kernels. They hold locks and compiled code, so a worker makes them anew."""
    kind = type(value).__name__ if type(value).__module__.startswith(("triton.", "arena.kernels.")) else ""
    triton: Any = sys.modules.get("triton")
    if kind in ("JITFunction", "InterpretedFunction"):
        given = getattr(value, "kwargs", vars(value))
        return partial(triton.jit, **{name: given.get(name) for name in _JIT_OPTIONS}), value.fn
    if kind == "ConstexprFunction":
        return triton.constexpr_function, value.fn
    if kind == "Autotuner":
        pruning = {"perf_model": value.perf_model, "top_k": value.configs_top_k}
        options: dict[str, Any] = {"prune_configs_by": pruning | {"early_config_prune": value.early_config_prune}}
        options |= {"reset_to_zero": value.reset_to_zero or None, "restore_value": value.restore_value or None}
        hooks = [hook for hook in ("pre_hook", "post_hook") if getattr(value, f"user_defined_{hook}")]
        options |= {hook: getattr(value, hook) for hook in hooks}
        return triton.autotune(value.configs, value.keys, **options), value.fn
    if kind == "Kernel":
        declared = ", ".join(f"{parameter.declared} {parameter.name}" for parameter in value._signature._parameters)
        return type(value), value._file, value._name, declared
    if isinstance(value, FunctionType) and hasattr(value, "_torchdynamo_orig_callable"):
        context: Any = inspect.getclosurevars(value).nonlocals.get("self")
        if type(context).__name__ != "OptimizeContext":
            return None
        torch: Any = sys.modules["torch"]
        if not context.compiler_config:
            raise ValueError("torch.compile has another backend than its default; call it inside the function")
        usual = torch._inductor.config.get_config_copy()
        options = {name: own for name, own in context.compiler_config.items() if own != usual.get(name, own)}
        compile_ = partial(torch.compile, dynamic=context._dynamic, options=options)
        return compile_, value._torchdynamo_orig_callable
    return None
