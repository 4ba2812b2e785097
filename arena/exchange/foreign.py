"""Runs another benchmark's code on the arena's terms. Each imported problem gets a copy, so it imports only torch."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_UNSET: dict[Any, Any] = {
    torch.empty: torch.zeros,
    torch.empty_like: torch.zeros_like,
    Tensor.new_empty: Tensor.new_zeros,
}
_SETTERS = "uniform_", "normal_", "fill_", "zero_", "constant_", "kaiming_uniform_"


class OnDevice(TorchFunctionMode):
    """Whatever asks for a GPU gets this device, and `empty` gives zeros, so that a second run equals the first."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function is Tensor.cuda or (function is Tensor.cpu and self.device.type == "meta"):
            return arguments[0].to(self.device)
        options = {name: self._moved(value) for name, value in (options or {}).items()}
        if function is Tensor.to:
            arguments = [self._moved(value) for value in arguments]
        return _UNSET.get(function, function)(*arguments, **options)

    def _moved(self, value: Any) -> Any:
        replaced = ("cuda", "cpu") if self.device.type == "meta" else "cuda"
        return self.device if isinstance(value, str | torch.device) and str(value).startswith(replaced) else value


@contextlib.contextmanager
def on_device(device: torch.device) -> Iterator[None]:
    real, place = torch.Generator, device if device.type == "cuda" else "cpu"

    class Generator(torch.Generator):
        def __new__(cls, device: Any = "cpu") -> Any:
            return real(place if str(device).startswith(("cuda", "meta")) else device)

    with mock.patch.object(torch, "Generator", Generator), OnDevice(device):
        yield


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []), on_device(device):
        torch.manual_seed(seed)
        yield


class Slot(NamedTuple):
    """A parameter or buffer, as a model's __init__ first gave it a value."""

    name: str | None  # in the finished model, if it is still there
    value: Tensor
    registered: Tensor  # what it held before any initialiser


class _Building(TorchFunctionMode):
    """Notes each slot as it is registered. One that is `given` a value gets that, and initialisers leave it alone."""

    def __init__(self, given: Callable[[int, Tensor], Tensor | None]) -> None:
        super().__init__()
        self.given, self.places, self.values = given, list[tuple[nn.Module, str]](), list[Tensor]()
        self.registered: list[Tensor] = []
        self._tensors: list[Tensor] = []
        self._settled: set[int] = set()

    def register(self, module: nn.Module, name: str, tensor: Tensor | None) -> None:
        is_new = not any(module is owner and name == own for owner, own in self.places)
        if tensor is None or not is_new or nn.parameter.is_lazy(tensor) or self._holder(tensor) is not None:
            return
        if (value := self.given(len(self.places), tensor)) is not None:
            tensor.data = torch.empty_like(tensor.data).copy_(value)
            self._settled.add(len(self.places))
        self.places.append((module, name))
        self._tensors.append(tensor)
        self.values.append(tensor.detach().clone())
        self.registered.append(self.values[-1])

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        target = next(iter(arguments), options.get("tensor"))
        number = self._holder(target) if getattr(function, "__name__", "") in _SETTERS else None
        if number is None:
            return function(*arguments, **options)
        found = function(*arguments, **options)  # also for a settled one, so that later draws stay the same
        if number in self._settled:
            self._tensors[number].data.copy_(self.values[number])
        else:
            self.values[number] = self._tensors[number].detach().clone()
        return found

    def _holder(self, tensor: Any) -> int | None:
        address = tensor.untyped_storage().data_ptr() if isinstance(tensor, Tensor) else 0
        pairs = reversed(list(enumerate(zip(self._tensors, self.values, strict=True)))) if address else ()
        return next((n for n, (own, value) in pairs if own.data_ptr() == address and own.shape == value.shape), None)


def _build(
    make: Callable[[], nn.Module], device: torch.device, given: Callable[[int, Tensor], Tensor | None]
) -> tuple[nn.Module, list[Slot]]:
    """From KernelBench's own seed."""
    building, hooks = _Building(given), nn.modules.module
    on_parameters = hooks.register_module_parameter_registration_hook(building.register)
    with on_parameters, hooks.register_module_buffer_registration_hook(building.register):  # noqa: SIM117
        with torch.no_grad(), device, seeded(42, device), building:
            model = make()
    paths = {id(module): f"{path}." * bool(path) for path, module in model.named_modules()}
    names = [paths[id(module)] + name if id(module) in paths else None for module, name in building.places]
    return model.to(device), list(map(Slot, names, building.values, building.registered))


class Weights:
    """A model's state, with random values where it starts as a constant, such as a norm's ones and zeros."""

    def __init__(self, make: Callable[[], nn.Module], device: torch.device) -> None:
        self._device, self._slots = device, _build(make, device, lambda *_: None)[1]
        rng = torch.Generator(device).manual_seed(43)
        self._values = [_randomised(slot.value, rng) for slot in self._slots]
        self.model = _build(make, device, lambda number, _: self._values[number])[0]

    def build(self, make: Callable[[], nn.Module]) -> nn.Module:
        """Another model. Each of its slots gets our value as it is made, so whatever it then repacks is right."""
        theirs = _build(make, self._device, lambda *_: None)[1]
        ours = {slot.name: number for number, slot in enumerate(self._slots) if slot.name}
        matches = {n: ours[s.name] for n, s in enumerate(theirs) if s.name in ours}
        matches = {n: own for n, own in matches.items() if theirs[n].value.shape == self._slots[own].value.shape}
        # Under another name, it is the next of ours that starts out equal: the seed is the same.
        unmatched = [own for own in range(len(self._slots)) if own not in matches.values()]
        for number, slot in enumerate(theirs):
            equal = (own for own in unmatched if _start_equal(self._slots[own].value, slot.value))
            if number not in matches and (own := next(equal, None)) is not None:
                matches[number] = own
                unmatched.remove(own)

        def given(number: int, tensor: Tensor) -> Tensor | None:
            """One that now starts with other values was computed from ours, and so is right already."""
            is_derived = number not in matches or not torch.equal(tensor, theirs[number].registered)
            return None if is_derived else self._values[matches[number]].view(tensor.shape)

        return _build(make, self._device, given)[0]


def _start_equal(ours: Tensor, theirs: Tensor) -> bool:
    return ours.squeeze().shape == theirs.squeeze().shape and torch.equal(ours.squeeze(), theirs.squeeze().to(ours))


def _randomised(value: Tensor, rng: torch.Generator) -> Tensor:
    """A variance stays positive."""
    if not (value.is_floating_point() and value.numel() and value.min() == value.max() and value.isfinite().all()):
        return value
    noise = torch.rand(value.shape, generator=rng, device=value.device).to(value.dtype) - 0.5
    return value * (1 + noise) if value.any() else noise
