"""Checks each address that a kernel uses under Triton's interpreter against the tensors that it was given."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy
from torch import Tensor

from arena.tensors.guard_zones import out_of_bounds

# Each builder method's kind of access, and the places of the pointers and the mask among its arguments.
_ACCESSES = {
    "create_masked_load": ("loads from", 0, 1),
    "create_masked_store": ("stores to", 0, 2),
    "create_atomic_rmw": ("updates", 1, 3),
    "create_atomic_cas": ("updates", 0, None),
}


class Addresses:
    def __init__(self, builder: Any) -> None:
        self._spans: list[tuple[int, int, str, Tensor]] = []
        for method, access in _ACCESSES.items():
            setattr(builder, method, self._checked(getattr(builder, method), *access))
        from_integers = builder.create_int_to_ptr

        def trusting(*arguments: Any) -> Any:
            self._spans = []  # a table of pointers may lead to any tensor
            return from_integers(*arguments)

        builder.create_int_to_ptr = trusting

    def allow(self, kernel: str, arguments: Mapping[str, Any]) -> None:
        """For the next launch."""
        self._spans = []
        for name, argument in arguments.items():
            for tensor in _tensors_in(argument):
                start = tensor.untyped_storage().data_ptr()
                self._spans.append((start, start + tensor.untyped_storage().nbytes(), f"{name} in {kernel}", tensor))

    def _checked(
        self, method: Callable[..., Any], access: str, pointers_at: int, mask_at: int | None
    ) -> Callable[..., Any]:
        def checked(builder: Any, *arguments: Any, **options: Any) -> Any:
            used = arguments[pointers_at].data
            if mask_at is not None:
                used, mask = numpy.broadcast_arrays(used, arguments[mask_at].data)
                used = used[mask.astype(bool)]
            if self._spans and used.size:
                self._require_inside(access, used.astype(numpy.int64).ravel())
            return method(builder, *arguments, **options)

        return checked

    def _require_inside(self, access: str, addresses: numpy.ndarray) -> None:
        lowest, highest = int(addresses.min()), int(addresses.max())
        if any(start <= lowest and highest < end for start, end, _, _ in self._spans):
            return
        strays = addresses
        for start, end, _, _ in self._spans:
            strays = strays[(strays < start) | (strays >= end)]
        if strays.size:
            # Its neighbours in the block say which tensor it was meant for.
            distances = [
                numpy.maximum(start - addresses, addresses - end + 1).min() for start, end, _, _ in self._spans
            ]
            _, _, name, tensor = self._spans[numpy.argmin(distances)]
            raise out_of_bounds(access, name, tensor, (int(strays[0]) - tensor.data_ptr()) // tensor.itemsize)


def _tensors_in(argument: Any) -> Iterator[Tensor]:
    if isinstance(argument, Tensor):
        yield argument
    elif isinstance(argument, tuple | list):
        for part in argument:
            yield from _tensors_in(part)
    elif isinstance(getattr(argument, "base", None), Tensor):  # a descriptor, or a tensor under another dtype
        yield argument.base
