"""Launches a kernel from a .cu file on torch's current stream. docs/library.md is the manual."""

import ctypes
import struct
import threading
from collections.abc import Mapping, Sequence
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

__all__ = ["CompileError", "Kernel", "tensor_map"]

Extent = int | Sequence[int]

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
        self._of_thread = threading.local()

    def launch(
        self,
        blocks: Extent,
        threads: Extent,
        /,
        *arguments: Any,
        shared_bytes: int = 0,
        defines: Mapping[str, int] = MappingProxyType({}),
        **named: Any,
    ) -> None:
        """Checks every argument, compiles for these defines if that has not happened yet, and launches."""
        if named or len(arguments) != len(self._parameters):
            arguments = self._in_order(arguments, named)
        values, device = self._checked(arguments)
        grid = (blocks, 1, 1) if isinstance(blocks, int) else (*blocks, 1, 1)[:3]
        block = (threads, 1, 1) if isinstance(threads, int) else (*threads, 1, 1)[:3]
        if 0 in grid:
            return
        key = device, *defines.items()
        handle, most_shared_bytes = self._variants.get(key) or self._load(key)
        if shared_bytes > most_shared_bytes:
            excess = shared_bytes - most_shared_bytes
            raise NotImplementedError(f"{self._name} needs {excess} bytes more shared memory than this card has")
        memory, addresses = getattr(self._of_thread, "launch", None) or self._prepare_thread()
        try:
            self._layout.pack_into(memory, 0, *grid, *block, shared_bytes, current_stream(device), *values)
        except (struct.error, OverflowError):
            raise self._out_of_range(values, f"{blocks} blocks of {threads} threads") from None
        if device == torch._C._cuda_getDevice():
            status = libcuda().cuLaunchKernelEx(memory, handle, addresses, None)
        else:
            with torch.cuda.device(device):
                status = libcuda().cuLaunchKernelEx(memory, handle, addresses, None)
        if status:
            raise error_of(status, f"launching {self._name} as {blocks} blocks of {threads} threads")

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        rest = [parameter.name for parameter in self._parameters[len(arguments) :]]
        if len(arguments) > len(self._parameters) or named.keys() != set(rest):
            declared = ", ".join(parameter.name for parameter in self._parameters)
            raise TypeError(f"{self._name} takes ({declared}), not {len(arguments)} arguments and {sorted(named)}")
        return *arguments, *map(named.get, rest)

    def _checked(self, arguments: tuple[Any, ...]) -> tuple[list[Any], int]:
        """What the kernel receives, and the device that all its tensors are on."""
        values, device = [], None
        for parameter, argument in zip(self._parameters, arguments, strict=True):
            if isinstance(argument, parameter.types):
                values.append(argument)
            elif parameter.dtypes and isinstance(argument, (Tensor, Buffer)):
                device = argument.get_device() if device is None else device
                if argument.dtype not in parameter.dtypes or not argument.is_cuda or argument.get_device() != device:
                    where = f"cuda:{device}" if device >= 0 else "a CUDA device"
                    raise ValueError(self._refusal(parameter, f"on {where}, not {argument.dtype} on {argument.device}"))
                values.append(argument.data_ptr())
            elif argument is None and parameter.optional:
                values.append(0)
            else:
                raise TypeError(self._refusal(parameter, f"but is of type {type(argument).__name__}"))
        return values, torch.cuda.current_device() if device is None else device

    def _refusal(self, parameter: Parameter, detail: str) -> str:
        return f"{self._name}: {parameter.name} must be {parameter.declared} {detail}"

    def _out_of_range(self, values: list[Any], shape: str) -> ValueError:
        for parameter, value in zip(self._parameters, values, strict=True):
            try:
                struct.pack("=" + parameter.format, value)
            except (struct.error, OverflowError):
                return ValueError(self._refusal(parameter, f"and so cannot hold {value}"))
        return ValueError(f"{self._name} cannot be launched as {shape}")

    def _prepare_thread(self) -> tuple[Any, Any]:
        """Memory for a launch's configuration and values, and the address of each value in it."""
        bind_context()
        memory = (ctypes.c_uint64 * (self._layout.size // 8))()
        sizes = [struct.calcsize("=" + parameter.format) for parameter in self._parameters]
        starts = list(accumulate(sizes, initial=ctypes.addressof(memory) + struct.calcsize(_LAUNCH_CONFIG)))
        self._of_thread.launch = memory, (ctypes.c_void_p * len(starts))(*starts)
        return self._of_thread.launch

    def _load(self, key: tuple[Any, ...]) -> _Variant:
        device, defines = key[0], dict(key[1:])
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
        return self._variants.setdefault(key, _Variant(handle, most_shared_bytes))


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
