"""`@operator` makes a public function from a declaration: one that checks its arguments and returns empty outputs.

The declaration is also the fake kernel, and its annotations are the schema. Its folder holds the backends.
"""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, ParamSpec, Protocol, TypeVar

import torch

from .backends import BACKENDS, Chooser, call_type_of
from .torch_ops import register

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

# Written out for each operator, since torch.compile caches by code object and binding `*arguments` is slow.
# A plain call skips torch's dispatcher, which would double its cost.
_FUNCTION = """
def function{signature}:
    if through_torch and (is_compiling() or dispatch_modes()):
        return through_torch(({names},))
    return run(new(Call, ({names},)))
"""


class Operator(Protocol[P, R]):
    def __call__(self, *arguments: P.args, **options: P.kwargs) -> R: ...

    def backend_for(self, *arguments: P.args, **options: P.kwargs) -> str:
        """The backend that serves such a call: "cuda", "triton" or "torch"."""

    def using(self, backend: str) -> Callable[P, R]:
        """The same function on one backend alone. Where that cannot serve, it raises NotImplementedError."""


def operator(*, draws: bool = False) -> Callable[[Callable[P, R]], Operator[P, R]]:
    """`draws` says that it uses torch's generator, so that no compiler merges two calls."""

    def decorate(declaration: Callable[P, R]) -> Any:
        signature, call_type = inspect.signature(declaration), call_type_of(declaration)
        chooser = Chooser(declaration, BACKENDS)
        chooser.through_torch = register(declaration, lambda named: chooser.run(call_type(**named)), draws)

        def backend_for(*arguments: Any, **options: Any) -> str:
            bound = signature.bind(*arguments, **options)
            bound.apply_defaults()
            return chooser.backend_for(call_type(**bound.arguments))

        def using(backend: str) -> Any:
            if backend not in BACKENDS:
                raise ValueError(f"the backend must be one of {', '.join(BACKENDS)}, not {backend!r}")
            return _function(declaration, call_type, Chooser(declaration, (backend,)))

        function = _function(declaration, call_type, chooser)
        function.backend_for, function.using = backend_for, using
        return function

    return decorate


def _function(declaration: Callable[..., Any], call_type: Any, chooser: Chooser) -> Any:
    parameters = inspect.signature(declaration).parameters.values()
    signature = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    scope: dict[str, Any] = {
        "Call": call_type,
        "new": tuple.__new__,
        "run": chooser.run,
        "through_torch": chooser.through_torch,
        "is_compiling": torch.compiler.is_dynamo_compiling,
        "dispatch_modes": torch._C._len_torch_dispatch_stack,
    }
    exec(_FUNCTION.format(signature=signature, names=", ".join(call_type._fields)), scope)
    return update_wrapper(scope["function"], declaration)
