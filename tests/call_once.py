"""Calls a problem's CUDA and Triton solutions on the GPU: `python call_once.py PROBLEM WORKLOAD...`."""

import sys

import torch

import arena
from arena.execute.loading import import_file
from arena.tensors.inputs import InputSets, call
from arena.workspace.catalog import Workspace

if __name__ == "__main__":
    problem = Workspace(".").problem(sys.argv[1])
    runs = [arena.load(problem.name, f"{kind}_{problem.name}") for kind in ("cuda", "triton")]
    for name in sys.argv[2:]:
        inputs = InputSets(problem, import_file(problem.reference), problem.workloads[name], 0, "cuda").first
        for run in runs:
            call(problem, run, inputs)
            torch.cuda.synchronize()
