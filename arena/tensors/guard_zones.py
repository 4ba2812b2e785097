"""Margins around tensors. They hold NaN, so a stray load spoils a result, and a stray store leaves a trace."""

import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from arena.outcomes.errors import Fault
from arena.tensors.inputs import dtype_and_shape, on_storage

MARGIN = 16 << 10  # bytes on each side, which keeps every alignment
POISON = 0xFF  # NaN in each floating format, and -1 as an integer
MOST_ZONES, LARGEST_BYTES = 256, 1 << 30

_FACTORIES = "empty", "zeros", "ones", "full", "clone"


class Zone:
    """A copy of a storage, between margins."""

    def __init__(self, source: UntypedStorage) -> None:
        nbytes = source.nbytes()
        self._whole = torch.full((nbytes + 2 * MARGIN,), POISON, dtype=torch.uint8, device=source.device)
        self.storage = self._whole.untyped_storage()[MARGIN : MARGIN + nbytes]
        self.storage.copy_(source)

    def require_intact(self, name: str, tensor: Tensor) -> None:
        margins = torch.cat([self._whole[:MARGIN], self._whole[-MARGIN:]])
        for (place,) in (margins != POISON).nonzero()[:1].tolist():
            byte = place - MARGIN + self.storage.nbytes() * (place >= MARGIN)
            raise out_of_bounds("stores to", name, tensor, byte // tensor.itemsize - tensor.storage_offset())


def out_of_bounds(access: str, name: str, tensor: Tensor, offset: int) -> Fault:
    reason = f"it {access} offset {offset} of {name}, which is {dtype_and_shape(tensor)}: that is out of bounds"
    return Fault("incorrect", "out-of-bounds", reason, {"tensor": name, "offset": offset})


class GuardedAllocations(TorchDispatchMode):
    """Puts each tensor that a call allocates between margins, whether Python or C++ asks for it."""

    def __init__(self) -> None:
        super().__init__()
        self._zones: list[tuple[Zone, Tensor]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import it, which takes seconds

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        made = operator(*arguments, **options or {})
        name = (
            operator.overloadpacket.__name__.removeprefix("new_").partition("_")[0]
            if operator.namespace == "aten"
            else ""
        )
        is_plain = name in _FACTORIES and type(made) is Tensor and made.layout == torch.strided and not made.is_meta
        if not is_plain or not 0 < made.nbytes <= LARGEST_BYTES or len(self._zones) >= MOST_ZONES:
            return made
        if operator._schema.is_mutable or made.is_quantized or (made.is_cpu and (options or {}).get("pin_memory")):
            return made
        zone = Zone(made.untyped_storage())
        if name == "empty":
            zone.storage.fill_(POISON)
        self._zones.append((zone, on_storage(made, zone.storage)))
        return on_storage(made, zone.storage)

    def require_intact(self, outputs: Mapping[str, Tensor]) -> None:
        names = {output.untyped_storage().data_ptr(): name for name, output in outputs.items()}
        for zone, tensor in self._zones:
            zone.require_intact(names.get(zone.storage.data_ptr(), "a tensor that it allocated"), tensor)


def may_guard_allocations() -> bool:
    """torch.compile gives up under a dispatch mode."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return not (utilities and any(utilities.counters.values()))
