"""Runs Triton kernels on a CPU, and mends the faults of the interpreter that would be blamed on them."""

import os
from typing import Any

import torch

from arena.errors import Verdict

MAX_INPUT_BYTES = 4_000_000


class Interpreter:
    """Must exist before anything imports triton."""

    def __init__(self) -> None:
        os.environ["TRITON_INTERPRET"] = "1"
        from triton.runtime import autotuner, interpreter

        self.used = False
        self.input_bytes = 0
        launch = interpreter.GridExecutor.__call__

        def watched_launch(executor: Any, *arguments: Any, **options: Any) -> Any:
            self.used = True
            if self.input_bytes > MAX_INPUT_BYTES:
                raise Verdict("skipped", "too-large", "too large for Triton's interpreter")
            return launch(executor, *arguments, **options)

        interpreter.GridExecutor.__call__ = watched_launch
        _use_first_configuration(autotuner.Autotuner)
        _widen_bfloat16_products(interpreter)
        _allow_loaded_loop_bounds(interpreter)
        _keep_comparisons_boolean(interpreter)


def _use_first_configuration(tuner: Any) -> None:
    """Tuning needs a driver."""
    initialise = tuner.__init__

    def with_one(self: Any, function: Any, names: Any, configurations: Any, *arguments: Any, **options: Any) -> None:
        initialise(self, function, names, list(configurations or ())[:1], *arguments, **options)

    tuner.__init__ = with_one


def _widen_bfloat16_products(interpreter: Any) -> None:
    """The interpreter holds bfloat16 as integers, and would multiply those."""
    builder = interpreter.InterpreterBuilder
    multiply = builder.create_dot

    def widened(operand: Any) -> Any:
        if not operand.dtype.is_bf16():
            return operand
        values = torch.from_numpy(operand.data.astype("int16")).view(torch.bfloat16).float().numpy()
        return interpreter.TensorHandle(values, interpreter.tl.float32)

    builder.create_dot = lambda self, left, right, *rest: multiply(self, widened(left), widened(right), *rest)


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
