import pytest

import arena


def test_validate_refuses_a_problem_that_zeros_pass(workspace, cli):
    (workspace / "reference/toy.py").write_text("def run(x):\n    return x * 0\n")
    finished = cli("validate --device cpu")
    assert (finished.code, "zeros pass large" in finished.err) == (3, True)


def test_a_workload_key_that_nothing_reads_is_refused(workspace, cli):
    file = workspace / "definitions/toy.yaml"
    file.write_text(file.read_text().replace("width: 7", "widht: 7"))
    assert "extra.odd: unknown key 'widht'; the nearest is 'width'" in cli("validate --device cpu").err


@pytest.mark.parametrize(
    ("problem", "workload"),
    [
        ("top_k_sampling", "tie-at-cut"),
        ("top_p_sampling", "cut-on-p"),
        ("top_k_top_p_sampling", "top-k-first"),
        ("top_k_per_row_decode", "short-rows"),
        ("gqa_paged_decode", "empty-between"),
        ("fused_mm_sampling", "with-logits"),
        ("rejection_sampling", "block-placeholders"),
    ],
)
def test_each_reference_passes_as_a_solution_and_zeros_fail(cli, problem, workload):
    smaller = ["--set", "vocab_size=300"] if problem.endswith(("k_sampling", "p_sampling")) else []
    finished = cli(f"validate --device cpu --problem {problem} --workload {workload} --seed 1", *smaller)
    assert finished.code == 0, finished.err


def test_a_starter_stands_alone_and_overwrites_nothing(workspace, cli):
    assert cli("new", "my kernel", "--problem", "rejection_sampling").code == 0
    (result,) = arena.check("rejection_sampling", solutions=["my kernel"], workloads=["tiny"], device="cpu")
    assert result.status == "passed"
    (workspace / "solutions/my kernel/run.py").write_text("mine")
    for name in "my kernel", "../outside", "cuda_top_k_sampling":
        assert cli("new", name, "--problem", "toy").code == 2
    assert (workspace / "solutions/my kernel/run.py").read_text() == "mine"


def test_show_states_the_whole_problem(workspace, cli):
    page = cli("show --problem gqa_paged_decode --markdown").out
    for part in "def run(", "kv_indptr", "base 2", "b256-t262144", "arena run", "logsumexp":
        assert part in page
    assert "softmax of each row" in cli("show --problem toy").out
    assert "toy" in cli("show --problem toy --json").json.values()


def test_doctor_says_what_will_be_skipped(workspace, cli):
    found = cli("doctor --device cpu --json").json
    reasons = {item["name"]: item["reason"] for item in found["skipped"]}
    assert reasons["cuda_top_k_sampling"] == "it needs cuda"
    assert "left out on a CPU" in reasons["b256-k50"]
    assert found["versions"]["torch"]
