"""Runs Triton kernels on a CPU, and mends the faults of the interpreter that would be blamed on them."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from arena.errors import Fault
from arena.execute import narrow_floats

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

        launch = interpreter.GridExecutor.__call__

        def watched_launch(executor: Any, *arguments: Any, **options: Any) -> Any:
            self.used = True
            if self.input_bytes > MAX_INPUT_BYTES:
                raise Fault("skipped", "too-large", "too large for Triton's interpreter")
            return launch(executor, *arguments, **options)

        interpreter.GridExecutor.__call__ = watched_launch
        _use_first_configuration(autotuner.Autotuner)
        narrow_floats.mend(interpreter)
        _allow_loaded_loop_bounds(interpreter)
        _keep_comparisons_boolean(interpreter)


def _use_first_configuration(tuner: Any) -> None:
    """Tuning needs a driver."""
    initialise = tuner.__init__

    def with_one(self: Any, function: Any, names: Any, configurations: Any, *arguments: Any, **options: Any) -> None:
        initialise(self, function, names, list(configurations or ())[:1], *arguments, **options)

    tuner.__init__ = with_one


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
