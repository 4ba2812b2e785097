"""Compiles Triton solutions for Hopper without a GPU: `python compile_offline.py SOLUTION:WORKLOAD...`.

It is a script because Triton's driver can be replaced only for a whole process.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from arena.describe.workspace import Workspace
from arena.execute.inputs import InputSets, call
from arena.execute.loading import import_file


def compile_only(kernel, grid):
    def launch(*arguments, **options):
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **options)
        assert compiled.asm["cubin"]
        print("compiled", compiled.name)

    return launch


if __name__ == "__main__":
    hopper = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: hopper)
    )
    triton.JITFunction.__getitem__ = compile_only
    space = Workspace(".")
    for name, workload in (pair.split(":") for pair in sys.argv[1:]):
        solution = space.solution(name)
        problem = space.problem(solution.problem)
        reference, run = import_file(problem.reference), import_file(Path(solution.folder, "run.py")).run
        call(problem, run, InputSets(problem, reference, problem.workloads[workload], 0, "cpu").first)
