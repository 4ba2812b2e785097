"""The inputs that a verdict on a captured problem covers."""

import torch
from torch import Tensor

from arena.workspace import ranges
from arena.workspace.problem import Problem

MOST_REMEMBERED = 4096


class Domain:
    """A listed workload's very sizes and strides, or contiguous tensors with sizes from the drawn ranges."""

    def __init__(self, problem: Problem, device: str) -> None:
        self.device_type = torch.device(device).type
        specs = list(problem.inputs.items())
        self._dtypes = [getattr(torch, spec.dtypes[0]) for _, spec in specs]
        self._sizes = [[int(size) if size.isdigit() else size for size in spec.shape or ()] for _, spec in specs]
        judged = [w for w in problem.workloads.values() if w.kind != "extra" and problem.runs_on(self.device_type, w)]
        self._listed = [
            [(list(spec.sizes(w.values)), w.values.get(f"{name}_strides")) for name, spec in specs]
            for w in judged
            if not w.ranges
        ]
        self._ranges = [{axis: _spans(own) for axis, own in w.ranges.values.items()} for w in judged if w.ranges]
        self._known: dict[tuple[object, ...], bool] = {}

    def holds(self, inputs: list[Tensor]) -> bool:
        if torch.compiler.is_compiling():
            return self._decide(inputs)
        key = tuple([(x.shape, x.stride(), x.dtype, x.device, x.storage_offset() % 16) for x in inputs])
        if (known := self._known.get(key)) is None:
            is_aligned = all(x.storage_offset() * x.itemsize % 16 == 0 for x in inputs)
            self._known = self._known if len(self._known) < MOST_REMEMBERED else {}
            known = self._known[key] = is_aligned and self._decide(inputs)
        return known

    def _decide(self, inputs: list[Tensor]) -> bool:
        axes: dict[str, int] = {}
        for tensor, dtype, sizes in zip(inputs, self._dtypes, self._sizes, strict=True):
            if tensor.dtype != dtype or tensor.device.type != self.device_type or tensor.ndim != len(sizes):
                return False
            for size, wanted in zip(tensor.shape, sizes, strict=True):
                if size != (axes.setdefault(wanted, size) if isinstance(wanted, str) else wanted):
                    return False
        for spans in self._ranges if all(tensor.is_contiguous() for tensor in inputs) else []:
            if all(any(low <= size <= high for low, high in spans.get(axis, [])) for axis, size in axes.items()):
                return True
        forms = [(list(x.shape), None if x.is_contiguous() else list(x.stride())) for x in inputs]
        return any(forms == listed for listed in self._listed)


def _spans(written: object) -> list[tuple[float, float]]:
    return [own[:2] if isinstance(own, ranges.Range) else (own, own) for own in ranges.alternatives(written)]
