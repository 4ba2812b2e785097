"""Gives Triton's interpreter libdevice. Without this, each of its functions returns None there."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor, special

_SAME_NAME = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod"
    " hypot isinf isnan ldexp lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin sinh sqrt tan tanh trunc"
)


def _away_from_zero(x: Tensor) -> Tensor:
    return (x.double().abs() + 0.5).floor().copysign(x).to(x.dtype)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {name: getattr(torch, name) for name in _SAME_NAME.split()} | {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "divide": torch.div,
    "rcp": torch.reciprocal,
    "fma": lambda x, y, z: (x.double() * y.double() + z.double()).to(x.dtype),
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": _away_from_zero,
    "llrint": lambda x: x.round().long(),
    "llround": lambda x: _away_from_zero(x).long(),
    "float2int": lambda x: x.round().int(),
    "exp10": lambda x: 10**x,
    "cbrt": lambda x: x.abs().pow(1 / 3).copysign(x),
    "sinpi": lambda x: (x.double() * torch.pi).sin().to(x.dtype),
    "cospi": lambda x: (x.double() * torch.pi).cos().to(x.dtype),
    "saturate": lambda x: x.nan_to_num(0).clamp(0, 1),
    "fdim": lambda x, y: (x - y).clamp(min=0),
    "finite": torch.isfinite,
    "isfinited": torch.isfinite,
    "ilogb": lambda x: torch.frexp(x).exponent - 1,
    "logb": lambda x: (torch.frexp(x).exponent - 1).to(x.dtype),
    "erfcx": special.erfcx,
    "normcdf": special.ndtr,
    "normcdfinv": special.ndtri,
    "cyl_bessel_i0": special.i0,
    "cyl_bessel_i1": special.i1,
    "float_as_int": lambda x: x.view(torch.int32),
    "int_as_float": lambda x: x.view(torch.float32),
    "popc": lambda x: sum(x >> bit & 1 for bit in range(8 * x.itemsize)).int(),  # type: ignore[union-attr]
}
_TYPES = {torch.float32: "fp32", torch.float64: "fp64", torch.int32: "int32", torch.int64: "int64", torch.bool: "int1"}


def mend(interpreter: Any) -> None:
    """`fast_expf` and `div_rn` are `exp` and `div`. A function that is not known here says so, and is a skip."""
    for module in "triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice":
        library = importlib.import_module(module)
        for name, stub in list(vars(library).items()):
            if callable(stub) and not name.startswith("_") and getattr(stub, "__module__", "") == module:
                plain = name.removeprefix("fast_").removesuffix("_rn")
                function = _FUNCTIONS.get(plain) or _FUNCTIONS.get(plain.removesuffix("f"))
                setattr(library, name, _on_tensors(interpreter, name, function))


def _on_tensors(interpreter: Any, name: str, function: Callable[..., Tensor] | None) -> Callable[..., Any]:
    tl = interpreter.tl

    def apply(*arguments: Any, **_: Any) -> Any:
        given = [interpreter.interpreter_semantic.to_tensor(argument) for argument in arguments]
        if function is None or any(x.dtype.scalar.primitive_bitwidth < 32 for x in given):
            raise TypeError(f"libdevice.{name} is not known here for {given[0].dtype.scalar}")
        found = function(*(torch.from_numpy(numpy.array(x.handle.data)) for x in given))
        dtype, shape = tl.dtype(_TYPES[found.dtype]), found.shape if any(x.type.is_block() for x in given) else ()
        return tl.tensor(
            interpreter.TensorHandle(found.numpy(), dtype), tl.block_type(dtype, list(shape)) if shape else dtype
        )

    return apply
