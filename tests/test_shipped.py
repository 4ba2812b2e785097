"""The shipped solutions, as far as a machine without a card can judge them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import arena
from arena.describe.workspace import Workspace
from arena.execute.inputs import InputSets, call
from arena.execute.loading import import_file

ROOT = Path(__file__).parent.parent
SMALL = {
    "top_k_sampling": ["tie-at-cut", "filter-off", "unaligned-rows", "nan-row"],
    "top_p_sampling": ["crossing-token", "greedy-or-off", "nan-row"],
    "top_k_top_p_sampling": ["top-k-first", "tie-at-cut", "nan-row"],
    "top_k_per_row_decode": ["narrow", "short-rows", "constant", "k-above-width"],
    "gqa_paged_decode": ["empty-between", "unused-nan", "kv8-small"],
    "fused_mm_sampling": ["close-pair", "two-ranks"],
    "rejection_sampling": ["placeholders", "watermark-block"],
}
SAMPLER = {"THREADS": 512, "LINES": 4, "ALIGNED": 1}
DEFINES = {
    "top_k_sampling": SAMPLER | {"TOP_K": 1, "TOP_P": 0},
    "top_p_sampling": SAMPLER | {"TOP_K": 0, "TOP_P": 1},
    "top_k_top_p_sampling": SAMPLER | {"TOP_K": 1, "TOP_P": 1},
    "top_k_per_row_decode": {"THREADS": 512, "CAPACITY": 8192, "ALIGNED": 1},
    "gqa_paged_decode": {"THREADS": 256, "MERGERS": 16, "KV_HEADS": 4, "GROUP": 8},
    "fused_mm_sampling": {"THREADS": 544, "ROWS": 256, "COPIES": 1, "STAGES": 4, "GREEDY": 0, "LOGITS": 1},
    "rejection_sampling": {"THREADS": 256, "WIDTH": 128256, "STEPS": 4, "TARGET": 1, "DRAFT": 2, "ALIGNED": 1}
    | {"BLOCK_RULE": 1, "AHEAD": 0},
}


def inputs_of(name, workload, device="cpu"):
    problem = Workspace(ROOT).problem(name)
    return problem, InputSets(problem, import_file(problem.reference), problem.workloads[workload], 1, device).first


@pytest.mark.parametrize("kind", ["torch", "triton"])
@pytest.mark.parametrize("problem", SMALL)
def test_a_portable_solution_passes_on_a_cpu(problem, kind):
    options = {"settings": {"vocab_size": 1500}} if problem.startswith("top") and "sampling" in problem else {}
    solutions, workloads = [f"{kind}_{problem}"], SMALL[problem]
    results = arena.check(
        problem, solutions=solutions, workloads=workloads, device="cpu", quick=True, seed=1, **options
    )
    assert [result.status for result in results] == ["passed"] * len(workloads), results[-1].reason
    assert all(("interpreter" in result.reason) == (kind == "triton") for result in results)


@pytest.mark.parametrize("problem", DEFINES)
def test_a_cuda_solution_compiles_for_hopper_and_ampere(problem):
    compiler = import_file(ROOT / f"solutions/cuda_{problem}/nvrtc.py")
    assert compiler.compile_cubin((9, 0), CLUSTER=2, **DEFINES[problem]).startswith(b"\x7fELF")
    if problem != "fused_mm_sampling":
        assert compiler.compile_cubin((8, 0), CLUSTER=1, **DEFINES[problem]).startswith(b"\x7fELF")


def test_the_triton_solutions_compile_for_hopper():
    pairs = [f"triton_{problem}:{workloads[0]}" for problem, workloads in SMALL.items()]
    command = [
        sys.executable,
        ROOT / "tests/compile_offline.py",
        *pairs,
        "triton_top_k_per_row_decode:constant",
        "triton_rejection_sampling:fp64",
    ]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.count("compiled") >= 12


def test_the_copies_that_let_folders_stand_alone_are_equal():
    groups = ["cuda_*/nvrtc.py", "*_fused_mm_sampling/exchange.py", "*_top_*_sampling/arguments.py"]
    groups += [f"*_{problem}/arguments.py" for problem in SMALL]
    for kind in "cuda", "triton":
        shared = {file.name for file in ROOT.glob(f"solutions/{kind}_top_k_sampling/*.*")} - {"run.py", "solution.yaml"}
        groups += [f"{kind}_top_*_sampling/{name}" for name in shared]
    for pattern in groups:
        assert len({file.read_text() for file in ROOT.glob(f"solutions/{pattern}")}) == 1, pattern


@pytest.mark.parametrize(
    ("problem", "workload", "changes"),
    [
        ("top_k_sampling", "tie-at-cut", {"top_k": torch.ones(5, dtype=torch.int32)}),
        ("top_k_per_row_decode", "n4096", {"seq_lens": torch.ones(5, dtype=torch.int32)}),
        ("gqa_paged_decode", "empty-between", {"q": torch.ones(3, 32, 128)}),
        ("gqa_paged_decode", "empty-between", {"kv_indptr": torch.zeros(9, dtype=torch.int32)}),
        ("fused_mm_sampling", "cold", {"hidden_states": torch.ones(8, 64, dtype=torch.bfloat16)}),
        ("rejection_sampling", "synthetic", {"use_block_verification": True}),
        ("rejection_sampling", "watermark", {"watermark_key": None}),
        ("rejection_sampling", "tiny", {"watermarking_skip_mask": torch.ones(64, dtype=torch.bool)}),
    ],
)
@pytest.mark.parametrize("kind", ["cuda", "triton"])
def test_wrong_arguments_raise_a_clear_error(kind, problem, workload, changes):
    described, inputs = inputs_of(problem, workload)
    with pytest.raises(ValueError, match=f"{next(iter(changes))}|width"):
        call(described, arena.load(problem, f"{kind}_{problem}"), inputs | changes)


@pytest.mark.parametrize("block", [False, True])
@pytest.mark.parametrize(
    "kind", ["torch", pytest.param("triton", marks=pytest.mark.gpu), pytest.param("cuda", marks=pytest.mark.gpu)]
)
def test_a_request_gets_the_same_result_in_any_batch(kind, block):
    workload, device = ("ragged", "cpu") if kind == "torch" else ("many-requests", "cuda")
    problem, inputs = inputs_of("rejection_sampling", workload, device)
    run = arena.load(problem.name, f"{kind}_{problem.name}")
    inputs |= {"use_block_verification": block}

    def emitted(start, stop):
        part = {
            "cu_num_logits": inputs["cu_num_logits"][start : stop + 1],
            "idx_mapping": inputs["idx_mapping"][start:stop],
        }
        sampled, counts = call(problem, run, inputs | part)
        return [row[:count] for row, count in zip(sampled.tolist(), counts.tolist(), strict=True)]

    whole = emitted(0, len(inputs["idx_mapping"]))
    for start, stop in (0, 1), (3, 5), (2, 15), (5, 69):
        assert emitted(start, min(stop, len(whole))) == whole[start:stop]


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["cuda", "triton"])
def test_a_sampler_follows_the_seed_of_torch(kind):
    problem, inputs = inputs_of("top_k_top_p_sampling", "b64-mixed", "cuda")
    run, draws = arena.load(problem.name, f"{kind}_{problem.name}"), []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        draws.append([call(problem, run, inputs).tolist() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2]
    assert draws[0][0] != draws[0][1]


@pytest.mark.parametrize("problem", SMALL)
def test_the_committed_results_are_current(problem):
    (board,) = [board for board in arena.leaderboard(problem, workspace=ROOT) if "H100" in board.hardware]
    assert [entry.solution for entry in board.entries if entry.stale] == []
    ours = {
        entry.solution: entry for entry in board.entries if entry.solution.startswith(("cuda_", "triton_", "torch_"))
    }
    assert len(ours) == 3
    assert not any(entry.failed or entry.rank is None for entry in ours.values())
