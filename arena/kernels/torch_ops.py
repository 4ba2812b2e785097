"""Registers a declaration in `torch.ops.arena`, for torch.compile, torch.export and tensor subclasses."""

import inspect
from collections.abc import Callable, Sequence
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple, get_args, get_origin

import torch
from torch import Tensor

from .require import Shards, UInt64, signed

_library = torch.library.Library("arena", "DEF")


class Codec(NamedTuple):
    """An argument of an operator has one type, so some of ours become several."""

    schema: tuple[str, ...]  # {} stands for the name
    encode: Callable[[Any], tuple[Any, ...]] = lambda value: (value,)
    decode: Callable[..., Any] = lambda value: value


def _encode_shards(tp: Any) -> tuple[int, int, str | None]:
    group = getattr(tp, "group", None)
    return (0, 0, None) if tp is None else (tp.rank, tp.size, None if group is None else group.group_name)


def _decode_shards(rank: int, size: int, name: Any) -> SimpleNamespace | None:
    group = None if name is None else torch.distributed.distributed_c10d._resolve_process_group(name)
    return SimpleNamespace(rank=rank, size=size, group=group) if size else None


_CODECS: dict[Any, Codec] = {
    Tensor: Codec(("Tensor {}",)),
    Tensor | None: Codec(("Tensor? {}",)),
    int: Codec(("SymInt {}",)),
    int | None: Codec(("SymInt? {}",)),
    float | None: Codec(("float? {}",)),
    bool: Codec(("bool {}",)),
    UInt64 | None: Codec(
        ("int? {}",),
        lambda word: (None if word is None else signed(word),),
        lambda word: None if word is None else word % (1 << 64),
    ),
    UInt64 | Tensor: Codec(
        ("SymInt {}", "Tensor? device_{}"),
        lambda word: (0, word) if isinstance(word, Tensor) else (signed(word) if word >= 1 << 63 else word, None),
        lambda word, tensor: word if tensor is None else tensor,
    ),
    float | Tensor: Codec(
        ("float {}", "Tensor? device_{}"),
        lambda number: (0.0, number) if isinstance(number, Tensor) else (number, None),
        lambda number, tensor: number if tensor is None else tensor,
    ),
    Shards | None: Codec(("int {}_rank", "int {}_size", "str? {}_group"), _encode_shards, _decode_shards),
}


def register(declaration: Callable[..., Any], run: Callable[[dict[str, Any]], Any], draws: bool) -> Callable[..., Any]:
    """Returns a function that calls the operator with all of a call's values, in their declared order."""
    name, signature = declaration.__name__, inspect.signature(declaration)
    takes_out = "out" in signature.parameters  # the last one; an operator returns its output, and we copy it
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "out"]
    codecs = [_CODECS[parameter.annotation] for parameter in parameters]
    fields = [field for parameter in parameters for field in _fields(parameter)]
    returns = _returns(signature.return_annotation)

    def kernel(function: Callable[[dict[str, Any]], Any]) -> Callable[..., Any]:
        def decoding(*values: Any) -> Any:
            rest = iter([*values, *(default for _, default in fields[len(values) :])])
            decoded = [codec.decode(*islice(rest, len(codec.schema))) for codec in codecs]
            outputs = function(dict(zip(signature.parameters, decoded + [None] * takes_out, strict=True)))
            return [outputs] if returns == "Tensor[]" and isinstance(outputs, Tensor) else outputs

        return decoding

    schema = ", ".join(text if default is ... else f"{text}={default}" for text, default in fields)
    _library.define(f"{name}({schema}) -> {returns}", tags=[torch.Tag.nondeterministic_seeded] if draws else [])
    real = kernel(lambda named: run({key: _plain(value) for key, value in named.items()}))
    _library.impl(name, real, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # no output has a gradient
    torch.library.register_fake(f"arena::{name}", kernel(lambda named: declaration(**named)), lib=_library)
    registered, encoders = getattr(torch.ops.arena, name).default, [codec.encode for codec in codecs]

    def through_torch(values: Sequence[Any]) -> Any:
        outputs = registered(*[part for i, encode in enumerate(encoders) for part in encode(values[i])])
        if takes_out and values[-1] is not None:
            return values[-1].copy_(outputs)
        return (outputs[0] if len(outputs) == 1 else tuple(outputs)) if returns == "Tensor[]" else outputs

    return through_torch


def _fields(parameter: inspect.Parameter) -> list[tuple[str, Any]]:
    """The text and the default of each argument that it becomes."""
    codec = _CODECS[parameter.annotation]
    defaults = [...] * len(codec.schema) if parameter.default is parameter.empty else codec.encode(parameter.default)
    return [(text.format(parameter.name), default) for text, default in zip(codec.schema, defaults, strict=True)]


def _returns(annotation: Any) -> str:
    if get_origin(annotation) is tuple:
        return f"({', '.join('Tensor' for _ in get_args(annotation))})"
    return "Tensor" if annotation is Tensor else "Tensor[]"


def _plain(value: Any) -> Any:
    """The dispatcher has unwrapped the subclasses that hold other tensors. The rest own their memory."""
    return value.as_subclass(Tensor) if isinstance(value, Tensor) and type(value) is not Tensor else value
