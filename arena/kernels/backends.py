"""Chooses a backend once for each kind of call: CUDA, else Triton, else PyTorch.

A backend is the module `<name>_backend` beside a declaration. It has `execute(call)`, or else `plan(call)`, which
returns such a function for all calls of that kind. `call` has the declaration's parameters as attributes.
"""

import inspect
import warnings
from collections import namedtuple
from collections.abc import Callable
from importlib import import_module
from itertools import compress
from math import gcd
from typing import Any, NamedTuple, get_args

import torch
from torch import Tensor

from .require import Shards
from .runtime.driver import Gpu, current_gpu

BACKENDS = "cuda", "triton", "torch"
MOST_PLANS = 4096

_PLAIN = {Tensor, torch.nn.Parameter}
_GUARDED = {*_PLAIN, int, float, bool, type(None)}
_NOT_THE_BACKENDS_FAULT = ValueError, TypeError, torch.OutOfMemoryError
Execute = Callable[[Any], Any]


class Plan(NamedTuple):
    backend: str
    execute: Execute
    fits: Callable[[Any], bool]


def call_type_of(declaration: Callable[..., Any]) -> Any:
    return namedtuple("Call", inspect.signature(declaration).parameters)


class Chooser:
    def __init__(self, declaration: Callable[..., Any], backends: tuple[str, ...]) -> None:
        self.through_torch: Execute | None = None
        self._declaration, self._backends = declaration, backends
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._last: Plan | None = None
        self._warned_of: set[str] = set()
        # A number that may also be a tensor changes from call to call, so no plan depends on its value.
        annotations = [parameter.annotation for parameter in inspect.signature(declaration).parameters.values()]
        self._by_value = [not {Tensor, Shards} & set(get_args(annotation)) for annotation in annotations]

    def run(self, call: Any) -> Any:
        if (last := self._last) and last.fits(call):
            return last.execute(call)
        device = call[0].get_device() if type(call[0]) in _PLAIN and call[0].is_cuda else None
        if device is not None and device != torch._C._cuda_getDevice():
            with torch.cuda.device(device):
                return self.run(call)
        if plan := self._plans.get(kind := self._kind(call, device)):
            self._last = plan
            return plan.execute(call)
        backend, execute, outputs = self._choose(call, launch=True)
        self._plans = self._plans if len(self._plans) < MOST_PLANS else {}
        self._plans[kind] = Plan(backend, execute, self._guard(call, kind[0]))
        return outputs

    def backend_for(self, call: Any) -> str:
        on_gpu = isinstance(call[0], Tensor) and call[0].is_cuda
        with torch.cuda.device(call[0].device if on_gpu else -1):
            plan = self._plans.get(self._kind(call, call[0].get_device() if on_gpu else None))
            return (plan and plan.backend) or self._choose(call, launch=False)[0]

    def _kind(self, call: Any, device: int | None) -> tuple[Any, ...]:
        """All that a check or a plan may depend on."""
        kind: list[Any] = [None if device is None else current_gpu(device)]
        for value, by_value in zip(call, self._by_value, strict=True):
            if type(value) in _PLAIN:
                place = value.data_ptr() % 16 if value.is_cuda else value.is_cpu and value.is_pinned()
                kind += value.shape, value.stride(), value.dtype, value.device, place
            else:
                kind += type(value), value if by_value and value.__hash__ and not isinstance(value, Tensor) else None
        return tuple(kind)

    def _guard(self, call: Any, gpu: Gpu | None) -> Callable[[Any], bool]:
        """Knows another call of this kind in half the time of `_kind`, if all its tensors are aligned on the GPU."""
        types, are_tensors = [*map(type, call)], [type(value) in _PLAIN for value in call]
        are_fixed = [fixed and not is_tensor for fixed, is_tensor in zip(self._by_value, are_tensors, strict=True)]
        given, fixed = [*compress(call, are_tensors)], [*compress(call, are_fixed)]
        if not (gpu and set(types) <= _GUARDED and all(x.is_cuda and x.data_ptr() % 16 == 0 for x in given)):
            return lambda call: False
        layouts = torch._C._dynamo.guards.TensorGuards(*given, dynamic_dims_sizes=None, dynamic_dims_strides=None)

        def fits(call: Any) -> bool:
            tensors = [*compress(call, are_tensors)]
            if [*map(type, call)] != types or [*compress(call, are_fixed)] != fixed or not layouts.check(*tensors):
                return False
            return gcd(16, *map(Tensor.data_ptr, tensors)) == 16 and current_gpu(torch._C._cuda_getDevice()) == gpu

        return fits

    def _choose(self, call: Any, launch: bool) -> tuple[str, Execute, Any]:
        """The first backend that plans, and launches if asked to; with its plan and its outputs."""
        if launch and (detour := self._detour(call)):
            return "", detour, detour(call)
        self._declaration(**call._asdict())
        on_gpu = call[0].is_cuda and current_gpu(call[0].get_device())
        *faster, last = self._backends if on_gpu else self._backends[-1:]
        reasons = []
        for backend in *faster, last:
            try:
                module = import_module(f"{self._declaration.__module__}.{backend}_backend")
                execute = module.plan(call) if hasattr(module, "plan") else module.execute
                execute = execute if backend == "cuda" else torch.no_grad()(execute)
                outputs = execute(call) if launch else None
                break
            except Exception as error:
                if backend == last or isinstance(error, _NOT_THE_BACKENDS_FAULT):
                    raise
                reasons.append(f"{backend}: {str(error).strip()[:300]}")
        if launch and reasons and backend not in self._warned_of:
            self._warned_of.add(backend)
            slower = f"{self._declaration.__name__} runs on its slower {backend} backend"
            warnings.warn(f"{slower} ({'; '.join(reasons)})", RuntimeWarning, stacklevel=4)
        return backend, execute, outputs

    def _detour(self, call: Any) -> Execute | None:
        """For tensors that may have no memory of their own."""
        for name, value in call._asdict().items():
            if isinstance(value, Tensor) and type(value) not in _PLAIN:
                if not self.through_torch:
                    raise TypeError(f"{name} must be a plain tensor, not a {type(value).__name__}")
                return self.through_torch
        if isinstance(call[0], Tensor) and call[0].is_meta:
            return lambda call: self._declaration(**call._asdict())
        return None
