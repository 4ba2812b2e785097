"""Launches a kernel from a .cu file on torch's current stream. docs/library.md is the manual."""

import ctypes
import struct
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .compiler import CompileError, compile_cubin
from .driver import bind_context, call, card, current_stream, error_of, handle_from, libcuda
from .scratch import Buffer
from .signature import Parameter, parse, proof

__all__ = ["CompileError", "Kernel", "Launch", "tensor_map"]

Extent = int | Sequence[int]
Launch = Callable[..., None]

_NO_DEFINES: Mapping[str, int] = MappingProxyType({})
_LAUNCH_CONFIG = "=7I4xQ16x"  # CUlaunchConfig: grid, block, shared bytes, stream, and no attributes
_STATIC_SHARED_BYTES, _MAX_DYNAMIC_SHARED_BYTES, _ALLOW_LARGE_CLUSTERS = 1, 8, 14


class _Variant(NamedTuple):
    """The kernel as compiled for one device and one set of defines."""

    handle: ctypes.c_void_p
    most_shared_bytes: int


class Kernel:
    """`parameters` declares the C parameters in order, as in "bfloat16* x, float32*? bias, int64 n, float32 scale"."""

    def __init__(self, file: str | Path, name: str, parameters: str) -> None:
        self._file, self._name, self._parameters = Path(file).resolve(), name, parse(parameters)
        self._layout = struct.Struct(_LAUNCH_CONFIG + "".join(parameter.format for parameter in self._parameters))
        self._variants: dict[tuple[Any, ...], _Variant] = {}
        self._positions: dict[tuple[type, ...], tuple[list[int], list[int]]] = {}
        self._of_thread = threading.local()

    def launch(
        self,
        blocks: Extent,
        threads: Extent,
        /,
        *arguments: Any,
        shared_bytes: int = 0,
        defines: Mapping[str, int] = _NO_DEFINES,
        **named: Any,
    ) -> None:
        """Checks every argument, compiles for these defines if that has not happened yet, and launches."""
        self.bind(blocks, threads, shared_bytes=shared_bytes, defines=defines)(*arguments, **named)

    def bind(
        self, blocks: Extent, threads: Extent, *, shared_bytes: int = 0, defines: Mapping[str, int] = _NO_DEFINES
    ) -> Launch:
        """`launch` with all but the kernel's arguments settled. Keep it, and a call costs the host less."""
        shape = *_in_three_dimensions(blocks), *_in_three_dimensions(threads), shared_bytes
        described, empty = (blocks, threads), 0 in shape[:3]
        definitions, handles = tuple(defines.items()), dict[int, ctypes.c_void_p]()

        def launch(*arguments: Any, **named: Any) -> None:
            if named or len(arguments) != len(self._parameters):
                arguments = self._in_order(arguments, named)
            values, device = self._checked(arguments)
            if empty:
                return
            handle = handles.get(device) or handles.setdefault(device, self._handle(device, definitions, shared_bytes))
            memory, addresses, enqueue = getattr(self._of_thread, "launch", None) or self._prepare_thread()
            try:
                self._layout.pack_into(memory, 0, *shape, current_stream(device), *values)
            except (struct.error, OverflowError):
                raise self._out_of_range(values, described) from None
            if device == torch._C._cuda_getDevice():
                status = enqueue(memory, handle, addresses, None)
            else:
                with torch.cuda.device(device):
                    status = enqueue(memory, handle, addresses, None)
            if status:
                raise error_of(status, f"launching {self._name} as {blocks} blocks of {threads} threads")

        return launch

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = [parameter.name for parameter in self._parameters[len(arguments) :]]
        if len(arguments) > len(self._parameters) or named.keys() != set(rest):
            declared = ", ".join(parameter.name for parameter in self._parameters)
            raise TypeError(f"{self._name} takes ({declared}), not {len(arguments)} arguments and {sorted(named)}")
        return *arguments, *map(named.get, rest)

    def _checked(self, arguments: tuple[Any, ...]) -> tuple[list[Any], int]:
        """What the kernel receives, and the device that all its tensors are on."""
        types = tuple(map(type, arguments))
        tensors, absent = self._positions.get(types) or self._positions.setdefault(types, self._sorted(arguments))
        values = list(arguments)
        device = values[tensors[0]].get_device() if tensors else torch.cuda.current_device()
        for position in tensors:
            tensor, parameter = values[position], self._parameters[position]
            if tensor.dtype not in parameter.dtypes or tensor.get_device() != device or device < 0:
                where = f"cuda:{device}" if device >= 0 else "a CUDA device"
                raise ValueError(self._refusal(parameter, f"on {where}, not {tensor.dtype} on {tensor.device}"))
            values[position] = tensor.data_ptr()
        for position in absent:
            values[position] = 0
        return values, device

    def _sorted(self, arguments: tuple[Any, ...]) -> tuple[list[int], list[int]]:
        """The positions of the tensors, and of the optional ones that are absent. Both follow from the types alone."""
        tensors, absent = [], []
        for position, (parameter, argument) in enumerate(zip(self._parameters, arguments, strict=True)):
            if parameter.dtypes and isinstance(argument, (Tensor, Buffer)):
                tensors.append(position)
            elif parameter.optional and argument is None:
                absent.append(position)
            elif not isinstance(argument, parameter.types):
                raise TypeError(self._refusal(parameter, f"but is of type {type(argument).__name__}"))
        return tensors, absent

    def _refusal(self, parameter: Parameter, detail: str) -> str:
        return f"{self._name}: {parameter.name} must be {parameter.declared} {detail}"

    def _out_of_range(self, values: list[Any], shape: tuple[Extent, Extent]) -> ValueError:
        for parameter, value in zip(self._parameters, values, strict=True):
            try:
                struct.pack("=" + parameter.format, value)
            except (struct.error, OverflowError):
                return ValueError(self._refusal(parameter, f"and so cannot hold {value}"))
        return ValueError(f"{self._name} cannot be launched as {shape[0]} blocks of {shape[1]} threads")

    def _prepare_thread(self) -> tuple[Any, Any, Any]:
        """Memory for a launch's configuration and values, the address of each value in it, and the driver's call."""
        bind_context()
        memory = (ctypes.c_uint64 * (self._layout.size // 8))()
        sizes = [struct.calcsize("=" + parameter.format) for parameter in self._parameters]
        starts = list(accumulate(sizes, initial=ctypes.addressof(memory) + struct.calcsize(_LAUNCH_CONFIG)))
        self._of_thread.launch = memory, (ctypes.c_void_p * len(starts))(*starts), libcuda().cuLaunchKernelEx
        return self._of_thread.launch

    def _handle(self, device: int, definitions: tuple[tuple[str, int], ...], shared_bytes: int) -> ctypes.c_void_p:
        key = device, definitions
        variant = self._variants.get(key) or self._variants.setdefault(key, self._load(device, dict(definitions)))
        if (excess := shared_bytes - variant.most_shared_bytes) > 0:
            raise NotImplementedError(f"{self._name} needs {excess} bytes more shared memory than this card has")
        return variant.handle

    def _load(self, device: int, defines: dict[str, int]) -> _Variant:
        for name, value in defines.items():
            if not isinstance(value, int):
                raise TypeError(f"{self._name}: the define {name} must be an integer, not {value!r}")
        target = card(device)
        cubin = compile_cubin(self._file, target.capability, defines, proof(self._name, self._parameters))
        if f".text.{self._name}\0".encode() not in cubin:
            raise CompileError(f'{self._file}: {self._name} must be declared extern "C" __global__')
        bind_context()
        library = handle_from("cuLibraryLoadData", cubin, None, None, 0, None, None, 0)
        handle = handle_from("cuLibraryGetKernel", library, self._name.encode())
        static_bytes = ctypes.c_int()
        call("cuKernelGetAttribute", ctypes.byref(static_bytes), _STATIC_SHARED_BYTES, handle, device)
        most_shared_bytes = target.shared_bytes - static_bytes.value
        call("cuKernelSetAttribute", _MAX_DYNAMIC_SHARED_BYTES, most_shared_bytes, handle, device)
        if target.capability >= (9, 0):
            call("cuKernelSetAttribute", _ALLOW_LARGE_CLUSTERS, 1, handle, device)
        return _Variant(handle, most_shared_bytes)


def _in_three_dimensions(extent: Extent) -> tuple[int, ...]:
    return (extent, 1, 1) if isinstance(extent, int) else (*extent, 1, 1)[:3]


def tensor_map(matrix: Tensor, box_rows: int) -> bytes:
    """Describes a matrix to TMA, for boxes of so many rows of 128 swizzled bytes. Past its edges it reads as zeros."""
    width = matrix.element_size()
    if not matrix.is_cuda or matrix.ndim != 2 or matrix.stride(1) != 1 or width > 4:
        raise ValueError("a tensor map needs a CUDA matrix with a last stride of 1, and up to 4 bytes an element")
    wide, narrow = ctypes.c_uint64 * 2, ctypes.c_uint32 * 2
    memory = ctypes.create_string_buffer(128 + 64)
    aligned = ctypes.c_void_p(ctypes.addressof(memory) + 63 & -64)
    unsigned_type, swizzle_128_bytes, promote_256_bytes = width // 2, 3, 3
    extents = wide(matrix.shape[1], matrix.shape[0]), wide(matrix.stride(0) * width)
    box = narrow(128 // width, box_rows), narrow(1, 1)
    layout = 0, swizzle_128_bytes, promote_256_bytes, 0
    bind_context()
    call(
        "cuTensorMapEncodeTiled", aligned, unsigned_type, 2, ctypes.c_void_p(matrix.data_ptr()), *extents, *box, *layout
    )
    return ctypes.string_at(aligned, 128)
