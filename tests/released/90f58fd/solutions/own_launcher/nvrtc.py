"""Compiles this folder's kernel.cu with NVRTC and launches it on torch's current stream. Needs no CUDA toolkit."""

import ctypes
from functools import cache
from pathlib import Path
from typing import Any

import torch
from cuda.bindings import driver, nvrtc

FOLDER = Path(__file__).parent


def checked(reply: tuple[Any, ...]) -> Any:
    status, *values = reply
    if status:
        raise RuntimeError(status.name)
    return values[0] if values else None


def compile_cubin(capability: tuple[int, int], **defines: int) -> bytes:
    architecture = "sm_90a" if capability == (9, 0) else "sm_{}{}".format(*capability)
    options = ["--std=c++17", "-default-device", f"--gpu-architecture={architecture}", f"--include-path={FOLDER}"]
    options += [f"-D{name}={int(value)}" for name, value in defines.items()]
    program = checked(nvrtc.nvrtcCreateProgram((FOLDER / "kernel.cu").read_bytes(), b"kernel.cu", 0, [], []))
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if failed:
            log = bytes(checked(nvrtc.nvrtcGetProgramLogSize(program)))
            checked(nvrtc.nvrtcGetProgramLog(program, log))
            raise RuntimeError(log.decode().rstrip("\0"))
        cubin = bytes(checked(nvrtc.nvrtcGetCUBINSize(program)))
        checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@cache
def _function(device: int, name: str, shared_bytes: int, **defines: int) -> Any:
    capability = torch.cuda.get_device_capability(device)
    if capability < (8, 0):
        raise NotImplementedError("needs an Ampere card or a later one")
    module = checked(driver.cuModuleLoadData(compile_cubin(capability, **defines)))
    function = checked(driver.cuModuleGetFunction(module, name.encode()))
    attributes = driver.CUfunction_attribute
    checked(
        driver.cuFuncSetAttribute(function, attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
    )
    if capability >= (9, 0):
        checked(driver.cuFuncSetAttribute(function, attributes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
    return function


def _parameter(value: torch.Tensor | int | float | bytes | None) -> Any:
    if isinstance(value, bytes):
        return ctypes.create_string_buffer(value)
    if isinstance(value, float):
        return ctypes.c_float(value)
    return ctypes.c_uint64(value.data_ptr() if isinstance(value, torch.Tensor) else value or 0)


def launch(name: str, blocks: int, *arguments: Any, shared_bytes: int = 0, **defines: int) -> None:
    """Runs blocks of THREADS threads on the current device. Integers are passed in 64 bits, and floats in 32."""
    function = _function(torch.cuda.current_device(), name, shared_bytes, **defines)
    parameters = [_parameter(value) for value in arguments]
    addresses = (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
    shape = blocks, 1, 1, defines["THREADS"], 1, 1
    stream = torch.cuda.current_stream().cuda_stream
    checked(driver.cuLaunchKernel(function, *shape, shared_bytes, stream, ctypes.addressof(addresses), 0))
