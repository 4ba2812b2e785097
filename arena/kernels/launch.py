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

from .runtime.compiler import CompileError, compile_cubin
from .runtime.driver import Gpu, bind_context, call, current_gpu, error_of, handle_from, libcuda
from .runtime.signature import Signature

__all__ = ["CompileError", "Kernel", "Launch", "tensor_map"]

Extent = int | Sequence[int]
Launch = Callable[..., None]

_NO_DEFINES: Mapping[str, int] = MappingProxyType({})
_LAUNCH_CONFIG = "=7I4xQ16x"  # CUlaunchConfig: grid, block, shared bytes, stream, and no attributes
_NODE_PARAMETERS = "=8x7I4xQ8xQ8x"  # CUDA_KERNEL_NODE_PARAMS: grid, block, shared bytes, arguments and kernel
_STATIC_SHARED_BYTES, _MAX_DYNAMIC_SHARED_BYTES, _ALLOW_LARGE_CLUSTERS = 1, 8, 14


class _Variant(NamedTuple):
    """The kernel as compiled for one device and one set of defines."""

    handle: ctypes.c_void_p
    most_shared_bytes: int


class Kernel:
    """`parameters` declares the C parameters in order, as in "bfloat16* x, float32*? bias, int64 n, float32 scale"."""

    def __init__(self, file: str | Path, name: str, parameters: str) -> None:
        self._file, self._name, self._signature = Path(file).resolve(), name, Signature(name, parameters)
        self._layout = struct.Struct(_LAUNCH_CONFIG + "".join(self._signature.formats))
        self._variants: dict[tuple[Any, ...], _Variant | str] = {}  # or the compiler's complaint
        self._compiling: dict[tuple[Any, ...], threading.Lock] = {}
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
        defines, launches = dict(defines), dict[int, Launch]()

        def launch(*arguments: Any, **named: Any) -> None:
            arguments = self._signature.in_order(arguments, named)
            device = self._signature.device_of(arguments)
            if device != torch._C._cuda_getDevice():
                with torch.cuda.device(device):
                    return launch(*arguments)
            if device not in launches:
                if not (gpu := current_gpu(device)):
                    raise NotImplementedError("needs an NVIDIA GPU, Ampere or later")
                launches[device] = self.unchecked(gpu, blocks, threads, shared_bytes, defines)
            return launches[device](*arguments)

        return launch

    def unchecked(
        self, gpu: Gpu, blocks: Extent, threads: Extent, shared_bytes: int, defines: Mapping[str, int]
    ) -> Launch:
        """Compiles now. Its caller answers for the tensors' dtypes and devices, and makes this GPU the current one."""
        shape = *_in_three_dimensions(blocks), *_in_three_dimensions(threads), shared_bytes
        if 0 in shape[:3]:
            return lambda *arguments, **named: None
        handle, signature, device = self._handle(gpu, defines, shared_bytes), self._signature, gpu.device
        pack, pointers, current_stream = self._layout.pack_into, signature.pointers, torch._C._cuda_getCurrentRawStream

        def launch(*arguments: Any, in_place_of: ctypes.c_void_p | None = None, **named: Any) -> None:
            values = list(signature.in_order(arguments, named) if named else arguments)
            for position in pointers:
                values[position] = 0 if values[position] is None else values[position].data_ptr()
            memory, addresses, enqueue = getattr(self._of_thread, "launch", None) or self._prepare_thread()
            try:
                pack(memory, 0, *shape, current_stream(device), *values)
            except (struct.error, OverflowError):
                signature.refuse_out_of_range(values)
                raise ValueError(f"{self._name} cannot be launched as {blocks} blocks of {threads} threads") from None
            if in_place_of:
                node = struct.pack(_NODE_PARAMETERS, *shape, ctypes.addressof(addresses), handle.value)
                call("cuGraphKernelNodeSetParams_v2", in_place_of, node)
            elif status := enqueue(memory, handle, addresses, None):
                raise error_of(status, f"launching {self._name} as {blocks} blocks of {threads} threads")

        return launch

    def _prepare_thread(self) -> tuple[Any, Any, Any]:
        """Memory for a launch's configuration and values, the address of each value in it, and the driver's call."""
        bind_context()
        memory = (ctypes.c_uint64 * (self._layout.size // 8))()
        sizes = [struct.calcsize("=" + layout) for layout in self._signature.formats]
        starts = list(accumulate(sizes, initial=ctypes.addressof(memory) + struct.calcsize(_LAUNCH_CONFIG)))
        self._of_thread.launch = memory, (ctypes.c_void_p * len(starts))(*starts), libcuda().cuLaunchKernelEx
        return self._of_thread.launch

    def _handle(self, gpu: Gpu, defines: Mapping[str, int], shared_bytes: int) -> ctypes.c_void_p:
        key = gpu.device, *defines.items()
        with self._compiling.setdefault(key, threading.Lock()):
            try:
                self._variants[key] = self._variants.get(key) or self._load(gpu, defines)
            except CompileError as error:
                self._variants[key] = str(error)
        if isinstance(variant := self._variants[key], str):
            raise CompileError(variant)
        if (excess := shared_bytes - variant.most_shared_bytes) > 0:
            raise NotImplementedError(f"{self._name} needs {excess} bytes more shared memory than this GPU has")
        return variant.handle

    def _load(self, gpu: Gpu, defines: Mapping[str, int]) -> _Variant:
        for name, value in defines.items():
            if not isinstance(value, int):
                raise TypeError(f"{self._name}: the define {name} must be an integer, not {value!r}")
        cubin = compile_cubin(self._file, gpu.capability, defines, self._signature.proof())
        if f".text.{self._name}\0".encode() not in cubin:
            raise CompileError(f'{self._file}: {self._name} must be declared extern "C" __global__')
        bind_context()
        library = handle_from("cuLibraryLoadData", cubin, None, None, 0, None, None, 0)
        handle = handle_from("cuLibraryGetKernel", library, self._name.encode())
        static_bytes = ctypes.c_int()
        call("cuKernelGetAttribute", ctypes.byref(static_bytes), _STATIC_SHARED_BYTES, handle, gpu.device)
        most_shared_bytes = gpu.shared_bytes - static_bytes.value
        call("cuKernelSetAttribute", _MAX_DYNAMIC_SHARED_BYTES, most_shared_bytes, handle, gpu.device)
        if gpu.capability >= (9, 0):
            call("cuKernelSetAttribute", _ALLOW_LARGE_CLUSTERS, 1, handle, gpu.device)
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
