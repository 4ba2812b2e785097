"""The tensors that a solution sees. Each input set is copied into the same addresses."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, UntypedStorage

from arena.outcomes.errors import Fault
from arena.tensors.dtypes import bits
from arena.tensors.guard_zones import Zone
from arena.tensors.inputs import Inputs, InputSets, duplicate, layout, on_storage, raw


class Arguments:
    def __init__(self, sets: InputSets, storage_of: Callable[[str, int], UntypedStorage] | None = None) -> None:
        """`storage_of` gives an input's memory by its name and size, where that must lie at a given address."""
        self.inplace = sets.problem.inputs_with("inplace")
        self.values: Inputs = dict(sets.first)
        self.zones: dict[str, Zone] = {}
        # Parts of one tensor, such as an engine's keys and values, stay so: the layout bears on the time.
        for name, owner in sets.owners().items():
            source = sets.first[name].untyped_storage()
            if owner != name:
                storage = self.values[owner].untyped_storage()
            elif storage_of:
                storage = storage_of(name, source.nbytes()).copy_(source)
            else:
                storage = self.zones.setdefault(name, Zone(source)).storage
            self.values[name] = on_storage(sets.first[name], storage)
        self.memory = {name: raw(value) for name, value in self.values.items() if isinstance(value, Tensor)}
        self.layouts = {name: (layout(self.values[name]), self.values[name].data_ptr()) for name in self.memory}
        self.sources = dict(sets.first)
        for name in sets.problem.inputs_with("seed"):
            if storage_of and isinstance(self.values[name], int):  # it was captured as a tensor
                self.values[name] = on_storage(torch.tensor(0, device=sets.device), storage_of(name, 8))

    def outdated(self, inputs: Inputs) -> list[str]:
        return [name for name in inputs if inputs[name] is not self.sources[name] or name in self.inplace]

    def write(self, inputs: Inputs) -> None:
        for name in self.outdated(inputs):
            if name in self.memory:
                self.memory[name].copy_(raw(inputs[name]))
            elif isinstance(self.values[name], Tensor) and isinstance(inputs[name], Tensor):  # a graph's seed
                self.values[name].copy_(inputs[name])
            else:
                self.values[name] = inputs[name]
        self.sources |= inputs

    def require_intact(self) -> None:
        self.verify(self.memory)
        for name, zone in self.zones.items():
            zone.require_intact(name, self.values[name])

    def verify(self, names: Iterable[str]) -> None:
        for name in self.memory.keys() & names:
            value, source = self.values[name], self.sources[name]
            if (layout(value), value.data_ptr()) != self.layouts[name]:
                raise Fault("violation", "changed-input", f"it changed its input {name}", {"input": name})
            if name in self.inplace:  # it may change the view, but not the memory beside it
                if self.memory[name].nbytes == value.nbytes:
                    continue
                bits(source := duplicate(source)).copy_(bits(value))
            if not torch.equal(self.memory[name], raw(source)):
                what = f"wrote beside its input {name}" if name in self.inplace else f"changed its input {name}"
                raise Fault("violation", "changed-input", f"it {what}", {"input": name})
