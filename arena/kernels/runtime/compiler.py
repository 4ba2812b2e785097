"""Compiles CUDA source with NVRTC, which needs neither a GPU nor the CUDA toolkit, and keeps the cubins on disk."""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

HEADERS = Path(__file__).parent.with_name("include")
_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


class CompileError(RuntimeError):
    """Its message is the compiler's log."""


def compile_cubin(file: Path, capability: tuple[int, int], defines: Mapping[str, int], epilogue: str = "") -> bytes:
    """`epilogue` is compiled after the file's own text."""
    architecture = "sm_90a" if capability == (9, 0) else "sm_{}{}".format(*capability)
    options = ["--std=c++17", "-default-device", f"--gpu-architecture={architecture}"]
    options += [f"-D{name}={value:d}" for name, value in sorted(defines.items())]
    texts, needs_toolkit = read_with_headers(file)
    options += _toolkit_options() if needs_toolkit else []
    ingredients = _nvrtc().nvrtcVersion()[1:], options, list(texts.values()), epilogue
    cached = _cache_folder() / f"{hashlib.sha256(repr(ingredients).encode()).hexdigest()}.cubin"
    with contextlib.suppress(OSError):
        checksum, cubin = (stored := cached.read_bytes())[:32], stored[32:]
        if checksum == hashlib.sha256(cubin).digest():
            return cubin
    options += [f"--include-path={folder}" for folder in (file.parent, HEADERS)]
    cubin = _compile(file, texts[file] + b"\n" + epilogue.encode(), options)
    with contextlib.suppress(OSError):  # without a cache, every process compiles
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as unfinished:
            unfinished.write(hashlib.sha256(cubin).digest() + cubin)
        os.replace(unfinished.name, cached)
    return cubin


def read_with_headers(file: Path) -> tuple[dict[Path, bytes], bool]:
    """The text of a file and of all that it includes, and whether it includes something that only the toolkit has."""
    files, texts, needs_toolkit = [file], {}, False
    for including in files:
        texts[including] = including.read_bytes().removeprefix(b"\xef\xbb\xbf")
        for name in _INCLUDE.findall(texts[including]):
            places = (folder / os.fsdecode(name) for folder in (including.parent, file.parent, HEADERS))
            header = next((place.resolve() for place in places if place.is_file()), None)
            needs_toolkit |= header is None
            if header and header not in files:
                files.append(header)
    return texts, needs_toolkit


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kernel-arena", "cubins")


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise NotImplementedError("needs the packages cuda-bindings and nvidia-cuda-nvrtc") from error
    return nvrtc


@cache
def _toolkit_options() -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    return [f"--include-path={folder}" for folder in map(find_nvidia_header_directory, ("cudart", "cccl")) if folder]


def _compile(file: Path, text: bytes, options: list[str]) -> bytes:
    nvrtc = _nvrtc()
    _, program = nvrtc.nvrtcCreateProgram(text, os.fsencode(file), 0, [], [])
    try:
        (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))
        if failed == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION and "architecture" in log_of(program):
            raise NotImplementedError("the installed NVRTC is older than this GPU")
        if failed:
            raise CompileError(log_of(program))
        cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def log_of(program: Any) -> str:
    log = bytes(_nvrtc().nvrtcGetProgramLogSize(program)[1] + 1)
    _nvrtc().nvrtcGetProgramLog(program, log)
    return log.decode(errors="replace").rstrip("\0\n")
