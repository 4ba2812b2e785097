"""A module's forward as the text of a function of its tensors, which needs nothing but torch."""

import re
from collections.abc import Callable
from typing import Any

import torch
import torch.fx.experimental._config
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from arena.models.calls import Tensors, forward_with, pattern_of
from arena.outcomes.errors import UsageError
from arena.tensors.dtypes import numbers
from arena.tensors.inputs import duplicate

LARGEST_LITERAL = 256  # values of a tensor that the forward makes from Python numbers


def source_of_run(module: nn.Module, pattern: dict[str, Any], paths: dict[str, str], example: Tensors) -> str:
    """Sizes stay symbolic, except those that are 0 or 1 in the example."""

    def forward(*values: Tensor) -> Any:
        returned = forward_with(module, pattern, paths, dict(zip(example, values, strict=True)))
        pattern_of("output", returned, outputs := Tensors())
        return next(iter(outputs.values())) if len(outputs) == 1 else tuple(outputs.values())

    # Two sizes that happen to be equal are not one.
    apart = torch.fx.experimental._config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
    try:
        with torch.no_grad(), apart:
            trace = make_fx(forward, tracing_mode="symbolic", pre_dispatch=True, _allow_non_fake_inputs=True)
            traced = trace(*example.values())
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        if "DataDependent" in type(error).__name__:
            cause = "its control flow depends on the values of a tensor"
        raise UsageError(f"its forward cannot be traced: {cause}") from error
    for node in traced.graph.nodes:
        if getattr(node.target, "namespace", "aten") != "aten":
            raise UsageError(f"its forward calls {node.target}, which is no operator of torch's own")
    return _tidied_source(traced, list(example))


def _tidied_source(traced: torch.fx.GraphModule, names: list[str]) -> str:
    def literal(found: re.Match[str]) -> str:
        value = getattr(traced, found[1])
        if value.numel() > LARGEST_LITERAL:
            raise UsageError(f"its forward reads a tensor {list(value.shape)} that is no argument, parameter or buffer")
        return f"torch.tensor({value.tolist()}, dtype={value.dtype}, device={names[0]}.device)"

    placeholders = [node.name for node in traced.graph.find_nodes(op="placeholder")]
    renamed = {node.name: f"{node.name}_" for node in traced.graph.nodes if node.name in names}
    renamed |= dict(zip(placeholders, names, strict=True))
    body = re.sub(r";  .* = None$", "", traced.code.strip().partition("\n")[2], flags=re.MULTILINE)
    body = re.sub(
        r"(?<![\w.'])(?:(?<=^    )\w+|\w+\b(?! = ))", lambda w: renamed.get(w[0], w[0]), body, flags=re.MULTILINE
    )
    body = re.sub(r"\bself\.(\w+)", literal, body)
    body = re.sub(r"\bdevice\(type='\w+'(, index=\d+)?\)", f"{names[0]}.device", body)
    body = re.sub(r"torch\.ops\.(aten\.\w+)(\.default)?", r"\1", body)
    return f"def run({', '.join(names)}):\n{body.rstrip()}\n"


def agrees(run: Callable[..., Any], module: nn.Module, pattern: Any, paths: dict[str, str], tensors: Tensors) -> bool:
    """Whether a reference computes what this module does. Tiny arguments too, which show another epsilon."""
    floats = [name for name, x in tensors.items() if name not in paths and x.is_floating_point() and x.itemsize > 1]
    gpus = list({x.device for x in tensors.values() if x.is_cuda})
    for given in tensors, tensors | {name: tensors[name] / 1024 for name in floats}:
        ours, theirs = ({name: duplicate(x.detach()) for name, x in given.items()} for _ in range(2))
        try:
            with torch.no_grad(), torch.random.fork_rng(gpus):
                pattern_of("output", run(*ours.values()), ours)
                pattern_of("output", forward_with(module, pattern, paths, theirs), theirs)
        except (RuntimeError, ValueError, TypeError, IndexError, KeyError, AssertionError, UsageError):
            return False
        if len(ours) != len(theirs) or not all(map(_is_close, ours.values(), theirs.values())):
            return False
    return True


def _is_close(one: Tensor, other: Tensor) -> bool:
    """The operators are the same, so only the order of atomic sums can differ."""
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    one, other, step = numbers(one), numbers(other), 2 * torch.finfo(one.dtype).eps if one.is_floating_point() else 0
    if torch.equal(one, other) or not step:
        return torch.equal(one, other)
    size = float(one.float().nan_to_num(0, 0, 0).abs().mean())
    return torch.allclose(one, other, rtol=step, atol=step * size, equal_nan=True)
