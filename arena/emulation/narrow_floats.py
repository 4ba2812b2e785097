"""Teaches Triton's interpreter bfloat16 and float8. It holds them as integers, and would compute with those."""

from collections.abc import Callable
from typing import Any

import numpy
import torch

_DTYPES = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_ARITHMETIC = "binary_op unary_op create_fma create_clampf create_rsqrt create_erf create_dot"


def mend(interpreter: Any) -> None:
    """Every operation now works in float32, and rounds its result as the GPU does."""
    builder, handle, tl = interpreter.InterpreterBuilder, interpreter.TensorHandle, interpreter.tl

    def is_narrow(value: Any) -> bool:
        return isinstance(value, handle) and value.dtype.scalar.name in _DTYPES

    def widened(value: Any) -> Any:
        return handle(_decoded(value.data, value.dtype.scalar.name), tl.float32) if is_narrow(value) else value

    def in_float32(operate: Callable[..., Any], keeps_type: bool) -> Callable[..., Any]:
        def mended(self: Any, first: Any, *rest: Any) -> Any:
            if not is_narrow(first):
                return operate(self, first, *rest)
            result, dtype = operate(self, widened(first), *map(widened, rest)), first.dtype.scalar
            return (
                handle(_encoded(result.data, dtype.name), dtype) if keeps_type and result.data.dtype != bool else result
            )

        return mended

    for name in _ARITHMETIC.split():
        setattr(builder, name, in_float32(getattr(builder, name), keeps_type=name != "create_dot"))

    plain_cast, plain_atomic = builder.cast_impl, builder.create_atomic_rmw

    def cast(self: Any, source: Any, wanted: Any, rounding: Any = None) -> Any:
        source, dtype = widened(source), wanted.scalar
        toward_zero = rounding == interpreter._ir.ROUNDING_MODE.RTZ
        if dtype.name in _DTYPES or (toward_zero and dtype.name == "fp16"):
            return handle(_encoded(source.data, dtype.name, toward_zero), dtype)
        if dtype.is_fp8() or source.dtype.scalar.is_fp8():
            raise NotImplementedError("Triton's interpreter cannot convert this kind of float8")
        return plain_cast(self, source, wanted)

    def atomic(self: Any, operation: Any, pointer: Any, value: Any, *rest: Any) -> Any:
        if is_narrow(value):
            raise NotImplementedError("Triton's interpreter has no atomics in bfloat16 or float8")
        return plain_atomic(self, operation, pointer, value, *rest)

    builder.cast_impl, builder.create_fp_to_fp, builder.create_atomic_rmw = cast, cast, atomic
    builder.get_bf16 = lambda self, number: handle(_encoded(numpy.array([number]), "bf16"), tl.bfloat16)
    _mend_reductions(interpreter, is_narrow)


def _mend_reductions(interpreter: Any, is_narrow: Callable[[Any], bool]) -> None:
    apply, tl = interpreter.ReduceScanOpInterface.apply, interpreter.tl

    def converted(tensor: Any, dtype: Any) -> Any:
        block = tl.block_type(dtype, tensor.type.shape) if tensor.type.is_block() else dtype
        return tl.tensor(interpreter.interpreter_builder.cast_impl(tensor.handle, dtype), block)

    def mended(self: Any, given: Any) -> Any:
        inputs = given if isinstance(given, tuple | tl.tuple) else (given,)
        if not any(is_narrow(tensor.handle) for tensor in inputs):
            return apply(self, given)
        found = apply(self, tuple(converted(x, tl.float32) if is_narrow(x.handle) else x for x in inputs))
        pairs = zip(found if isinstance(found, tuple | list) else (found,), inputs, strict=True)
        results = tuple(converted(result, x.dtype) if is_narrow(x.handle) else result for result, x in pairs)
        return results if results[1:] else results[0]

    interpreter.ReduceScanOpInterface.apply = mended


def _decoded(bits: numpy.ndarray, name: str) -> numpy.ndarray:
    words = torch.from_numpy(numpy.array(bits, dtype="int16" if name == "bf16" else "uint8"))
    return words.view(_DTYPES[name]).float().numpy()


def _encoded(values: numpy.ndarray, name: str, toward_zero: bool = False) -> numpy.ndarray:
    dtype = _DTYPES.get(name, torch.float16)
    wide = torch.from_numpy(numpy.array(values, dtype="float32"))
    if dtype.itemsize == 1:  # the GPU saturates
        wide = wide.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    narrow = wide.to(dtype)
    words = narrow.view(torch.uint8 if dtype.itemsize == 1 else torch.int16)
    if toward_zero:
        words = words - (narrow.float().abs() > wide.abs()).to(words.dtype)
    return words.numpy().view({"bf16": "uint16", "fp16": "float16"}.get(name, "uint8"))
