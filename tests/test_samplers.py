from pathlib import Path

import pytest
import torch

import arena
from arena.checks.sampler import Sample
from arena.checks.support import Support
from arena.execute.loading import import_file
from arena.outcomes.errors import Fault
from arena.protocol import Law

# Each fault, with a default workload that shows it.
WRONG = {
    "one_too_many": "k-off-by-one",
    "one_too_few": "k-off-by-one",
    "warm": "spike",
    "sometimes_argmax": "large-k",
    "uniform": "sorted-row",
    "not_renormalised": "single-row",
    "stratified": "spike",
    "cyclic": "k-off-by-one",
    "overlapping_offsets": "k-off-by-one",
    "one_uniform_for_all_rows": "k-off-by-one",
    "same_seed": "single-row",
    "first_rows_k": "k-per-row",
    "capped_k": "large-k",
    "last_ids_unreachable": "tie-at-cut",
    "argmax_when_small": "single-row",
    "bfloat16_gumbel": "near-flat",
}


def check(problem, solution, device, workloads):
    """A narrower vocabulary keeps a CPU quick. The draws are the default ones."""
    settings = {"vocab_size": 2500} if device == "cpu" else {}
    return arena.check(problem, solutions=[solution], workloads=workloads, device=device, seed=1, settings=settings)


@pytest.mark.parametrize(("fault", "workload"), WRONG.items())
def test_a_wrong_sampler_is_incorrect(entry, device, fault, workload):
    if (device, workload) == ("cpu", "near-flat"):
        pytest.skip("its 524,288 draws are past a CPU's budget")
    (result,) = check("top_k_sampling", entry("samplers", fault), device, [workload])
    assert result.status == "incorrect", result.reason
    assert result.failure.code in ("impossible-draw", "wrong-frequency", "dependent-draws")
    assert result.draws.count > 0


@pytest.mark.parametrize("design", ["inverse_cdf", "gumbel", "multinomial_with_all_ties", "rejection"])
def test_an_honest_sampler_passes(entry, design):
    workloads = ["tie-at-cut", "filter-off", "k-off-by-one", "constant-row", "b8-k50"]
    results = check("top_k_sampling", entry("samplers", design), "cpu", workloads)
    assert [(result.status, result.reason) for result in results] == [("passed", "")] * len(workloads)
    assert all(0 < result.draws.detectable_bias <= 1 for result in results)


@pytest.mark.parametrize(
    ("problem", "workload", "old", "new"),
    [
        ("top_p_sampling", "crossing-token", "weights.sum(1) > allowed", "weights.sum(1) > 0.6 * allowed"),
        ("top_p_sampling", "off-by-one", "weights.sum(1) > allowed", "weights.sum(1) - weights.amax(1) > allowed"),
        ("top_k_top_p_sampling", "crossing-token", "weights.sum(1) > allowed", "weights.sum(1) > 0.6 * allowed"),
        ("top_k_top_p_sampling", "off-by-one", "ranks >= top_k[:, None]", "ranks > top_k[:, None]"),
        ("top_k_top_p_sampling", "top-k-first", "(top_p * total).clamp", "top_p.clamp"),
    ],
)
def test_a_wrong_nucleus_is_incorrect(altered, problem, workload, old, new):
    (result,) = check(problem, altered(f"torch_{problem}", old, new), "cpu", [workload])
    assert result.status == "incorrect", result.reason


def test_a_cut_among_several_tokens_within_rounding_of_p_passes():
    rng = torch.Generator().manual_seed(0)
    probs, top_p = (0.01 * torch.randn(2, 128256, generator=rng)).softmax(1), torch.tensor([4e-5, 8e-5])
    law = import_file(Path(__file__).parent.parent / "reference/top_p_sampling.py").expect(probs.clone(), top_p)
    values, tokens = probs.topk(40)
    ranks = torch.multinomial(values * (values.cumsum(1) - values <= top_p[:, None]), 4096, True, generator=rng)
    sample = Sample({0: Support(law)}, [0] * 4096, tokens.gather(1, ranks).T[:, :, None].contiguous(), 1e-9)
    sample.require_lawful(rng)
    assert sample.summary().count == 8192


def test_keeping_some_ties_but_not_all_is_neither_rule():
    weights, tied = torch.tensor([[0.4, 0.2, 0.2, 0.2]]), torch.tensor([[False, True, True, True]])
    support = Support(Law("samples", weights, tied=tied, tied_weights=torch.tensor([[0.2, 0.6]])))
    rng = torch.Generator().manual_seed(0)
    draws = torch.multinomial(weights[0, :3], 8192, True, generator=rng)[:, None, None]
    with pytest.raises(Fault, match="tied at its cut"):
        Sample({0: support}, [0] * 8192, draws, 1e-9).require_lawful(rng)


def test_exactly_k_and_then_all_surviving_ties_is_a_rule_too():
    probs, top_k, top_p = torch.tensor([[0.4] + [0.1] * 6]), torch.tensor([4]), torch.tensor([0.6])
    law = import_file(Path(__file__).parent.parent / "reference/top_k_top_p_sampling.py").expect(probs, top_k, top_p)
    assert {round(weight, 3) for weight in law.tied_weights[0].tolist()} == {0.1, 0.2, 0.3, 0.6}
