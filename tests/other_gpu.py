"""Calls the library on a stand-in for a GPU, and prints the backend that each problem takes there.

Usage: python other_gpu.py MAJOR MINOR SHARED_BYTES [LIBNVRTC]. A stand-in changes the whole process.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from workloads import inputs_of

from arena import kernels
from arena.emulation.stand_in import StandIn
from arena.kernels import launch
from arena.kernels.runtime import compiler
from arena.tensors.inputs import call

WORKLOADS = [
    ("top_k_top_p_sampling", "b8-k50-p90"),
    ("top_k_per_row_decode", "r1-n129280-k1024"),
    ("gqa_paged_decode", "long-tail"),
    ("fused_mm_sampling", "many-rows"),
    ("fused_mm_sampling", "single-row"),
    ("rejection_sampling", "k7-odd-vocab"),
    ("sample_from_logits", "whole-vocabulary"),
    ("paged_attention", "one-long"),
]


def compile_with(library, file, text, options):
    """cuda-bindings serves only the NVRTC of its own major version."""
    nvrtc, program, size = ctypes.CDLL(library), ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, os.fsencode(file), 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(
        program, len(options), (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
    )
    product = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{product}Size")(program, ctypes.byref(size))
    getattr(nvrtc, f"nvrtcGet{product}")(program, found := ctypes.create_string_buffer(size.value))
    if failed:
        sys.exit(found.value.decode())
    return found.raw


def static_shared_bytes(cubin):
    import triton

    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"SHARED:(\d+)", usage)[1])


if __name__ == "__main__":
    major, minor, limit = map(int, sys.argv[1:4])
    for library in sys.argv[4:]:
        os.environ["XDG_CACHE_HOME"] = os.devnull
        compiler._compile = partial(compile_with, library)
    inputs = {f"{name} {workload}": inputs_of(name, workload) for name, workload in WORKLOADS}
    gpu = {"major": major, "minor": minor, "multi_processor_count": 108, "shared_memory_per_block_optin": limit}
    stand_in, needs, found = StandIn(gpu), [], {}
    compile_cubin, handle_of = launch.compile_cubin, launch.Kernel._handle

    def measured_compile(*arguments):
        needs.append(static_shared_bytes(cubin := compile_cubin(*arguments)))
        return cubin

    def measured_handle(kernel, gpu, defines, shared_bytes):
        handle = handle_of(kernel, gpu, defines, shared_bytes)
        needs.append(shared_bytes)
        return handle

    launch.compile_cubin, launch.Kernel._handle = measured_compile, measured_handle
    for name, (problem, arguments) in inputs.items():
        needs.clear(), stand_in.compiled.clear()
        with stand_in:
            call(problem, getattr(kernels, problem.name), arguments)
        found[name] = ["triton", 0] if stand_in.compiled else ["cuda", sum(needs)]
    print(json.dumps(found))
