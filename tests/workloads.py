"""Inputs of the built-in problems, for tests that call a kernel directly."""

from pathlib import Path

from arena.execute.loading import import_file
from arena.tensors.inputs import InputSets
from arena.workspace.catalog import Workspace

ROOT = Path(__file__).parent.parent
# A small workload of each problem.
ONE_OF_EACH = {
    "top_k_sampling": "b8-k50",
    "top_p_sampling": "b8-p90",
    "top_k_top_p_sampling": "top-k-first",
    "top_k_per_row_decode": "ragged",
    "gqa_paged_decode": "long-tail",
    "fused_mm_sampling": "with-logits",
    "rejection_sampling": "watermark-skips",
    "sample_from_logits": "mask",
    "paged_attention": "float8-with-everything",
}


def inputs_of(name, workload=None, device="cpu", number=0):
    problem = Workspace(ROOT).problem(name)
    chosen = problem.workloads[workload or ONE_OF_EACH[name]]
    return problem, InputSets(problem, import_file(problem.reference), chosen, 1, device).make(number)
