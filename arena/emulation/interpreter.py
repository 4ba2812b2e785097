"""Runs Triton kernels on a CPU, and mends the faults of the interpreter that would be blamed on them."""

import dataclasses
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

import numpy

from arena.emulation import libdevice, narrow_floats
from arena.emulation.addresses import Addresses
from arena.outcomes.errors import Fault

MAX_INPUT_BYTES = 4_000_000


class BrokenTriton(ImportError):
    """An ImportError, so that torch and the like go on without Triton."""


class Interpreter:
    """Must exist before anything imports triton. A solution that never does that does not depend on it."""

    def __init__(self) -> None:
        os.environ["TRITON_INTERPRET"] = "1"
        self.used = False
        self.input_bytes = 0
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "triton" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_mend(module: ModuleType) -> None:
                try:
                    execute(module)
                    self._mend()
                except Exception as error:
                    raise BrokenTriton(f"the installed Triton does not work: {error!r}") from error

            vars(spec.loader)["exec_module"] = execute_and_mend
        return spec

    def _mend(self) -> None:
        from triton.runtime import autotuner, interpreter

        launch, addresses = interpreter.GridExecutor.__call__, Addresses(interpreter.InterpreterBuilder)

        def watched_launch(executor: Any, *arguments: Any, **options: Any) -> Any:
            self.used = True
            if self.input_bytes > MAX_INPUT_BYTES:
                raise Fault("skipped", "too-large", "too large for Triton's interpreter")
            named = dict(zip(executor.arg_names, arguments, strict=False)) | options
            addresses.allow(executor.fn.__name__, named)
            try:
                return launch(executor, *arguments, **options)
            except Exception as error:
                cause: BaseException | None = error
                while cause and not isinstance(cause, Fault):
                    cause = cause.__cause__
                if cause:
                    raise cause from None
                raise

        interpreter.GridExecutor.__call__ = watched_launch
        _tune_briefly(autotuner.Autotuner)
        _type_scalars(interpreter)
        libdevice.mend(interpreter)
        narrow_floats.mend(interpreter)
        _allow_loaded_loop_bounds(interpreter)
        _keep_comparisons_boolean(interpreter)
        _spare_needless_work(interpreter)


def _tune_briefly(tuner: Any) -> None:
    """Timing needs a driver, so the first configuration wins. But tuning's launches happen, and may leave a trace."""
    prune = tuner.prune_configs

    def once(launch: Any, **_: Any) -> list[float]:
        launch()
        return [1.0] * 3

    def first_two(self: Any, *arguments: Any, **options: Any) -> Any:
        self.cache_results = False
        return prune(self, *arguments, **options)[:2]

    tuner.prune_configs, tuner.do_bench = first_two, property(lambda self: once, lambda self, value: None)


def _type_scalars(interpreter: Any) -> None:
    """The compiler makes a float argument a float32, and gives an annotated number its stated type."""
    convert, launch, tl = interpreter._implicit_cvt, interpreter.GridExecutor.__call__, interpreter.tl

    def scalar(value: Any, dtype: Any) -> Any:
        held = numpy.array([value]).astype(interpreter._get_np_dtype(dtype))
        return tl.tensor(interpreter.TensorHandle(held, dtype), dtype)

    def typed(executor: Any, *arguments: Any, **options: Any) -> Any:
        def stated(name: str, value: Any) -> Any:
            dtype = executor.fn.__annotations__.get(name)
            is_typed = type(value) in (int, float) and dtype in (tl.int32, tl.int64, tl.uint32, tl.uint64, tl.float64)
            return scalar(value, dtype) if is_typed else value

        named = {name: stated(name, value) for name, value in options.items()}
        return launch(executor, *map(stated, executor.arg_names, arguments), **named)

    interpreter._implicit_cvt = lambda value: scalar(value, tl.float32) if isinstance(value, float) else convert(value)
    interpreter.GridExecutor.__call__ = typed


def _keep_comparisons_boolean(interpreter: Any) -> None:
    """A comparison keeps its operands' type, and so turns into floats when it is broadcast."""
    builder = interpreter.InterpreterBuilder
    operate = builder.binary_op

    def typed(self: Any, *operands: Any) -> Any:
        result = operate(self, *operands)
        return interpreter.TensorHandle(result.data, interpreter.tl.int1) if result.data.dtype == bool else result

    builder.binary_op = typed


def _allow_loaded_loop_bounds(interpreter: Any) -> None:
    """Triton 3.6 calls int() on an array of one element, which NumPy 2.4 refuses."""
    patch = interpreter._patch_lang_tensor

    def patched(tensor: Any, scope: Any) -> None:
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patched


def _spare_needless_work(interpreter: Any) -> None:
    """It patches the language anew for each call of a device function, and seeks overflows that it never reports."""
    builder, launch, patch = interpreter.interpreter_builder, interpreter.GridExecutor.__call__, interpreter._patch_lang
    patched_modules: dict[int, Any] = {}  # during this launch

    def patch_once(function: Any) -> Any:
        module = id(function.__globals__)
        if module not in patched_modules:
            patched_modules[module] = patch(function)
        return patched_modules[module]

    def launch_unpatched(*arguments: Any, **options: Any) -> Any:
        patched_modules.clear()
        return launch(*arguments, **options)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, launch_unpatched
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)
