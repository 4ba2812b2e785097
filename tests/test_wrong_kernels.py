"""Each fault is one edit to a shipped PyTorch solution."""

import pytest

import arena

FAULTS = {
    "gqa_paged_decode": {
        "natural-log lse": ("other-scale", " / math.log(2)", ""),
        "wrong grouping": (
            "other-scale",
            "query.unflatten(0, (k_cache.shape[2], -1))",
            "query.view(8, 4, -1).movedim(1, 0)",
        ),
        "lost tail": ("long-tail", "kv_indices[begin:end]", "kv_indices[begin : end - 1]"),
        "finite lse when empty": ("empty-between", "scores.logsumexp(2)", "scores.logsumexp(2).clamp(min=-5e4)"),
        "ignored kv_indices": ("other-scale", "kv_indices[begin:end]", "begin:end"),
        "fixed scale": ("other-scale", "q.float() * (scale if", "q.float() * (128**-0.5 if"),
        "no maximum subtracted": ("extreme-scores", "scores.logsumexp(2)", "scores.exp().sum(2).log()"),
    },
    "top_k_per_row_decode": {
        "rounded keys": ("last-bits", "keys.topk(", "(keys >> 4).topk("),
        "ignored next_n": ("ragged", "torch.arange(1 - next_n, 1, device=logits.device)", "torch.zeros(next_n).int()"),
        "no padding": ("short-rows", "columns >= lengths, -1", "columns >= lengths, 0"),
        "repeated column": ("constant", ")).indices", ")).indices[:, :1].expand(-1, top_k)"),
    },
    "fused_mm_sampling": {
        "bfloat16 maxima": ("close-pair", "logits.max(1,", "logits.bfloat16().max(1,"),
        "bfloat16 scores": ("large-logits", "logits / temperature", "logits.bfloat16().float() / temperature"),
        "ignored temperature": ("hot", "logits / temperature.view(())", "logits"),
        "samples share noise": ("cold", "inner * ends", "inner[:, :1].expand_as(inner) * ends"),
        "rows share noise": ("cold", "inner * ends", "inner[:1] * ends"),
        "seeds share noise": ("cold", "manual_seed(seed if", "manual_seed(seed // 2 if"),
        "ignored seed": ("cold", "generator=rng, ", ""),
        "padding wins": ("negative-greedy", "logits.max(1,", "torch.nn.functional.pad(logits, (0, 21)).max(1,"),
        "scaled logits returned": ("with-logits", "(samples, logits) if", "(samples, scaled) if"),
        "tiles share noise": (
            "equal-tiles",
            "        scores = inner if",
            "        noise = torch.empty(len(logits), num_samples, 128).exponential_(generator=rng).log()\n"
            "        samples = (scaled[:, None] - noise.repeat(1, 1, 32)).argmax(2)\n        scores = inner if",
        ),
    },
    "rejection_sampling": {
        "draft not subtracted": ("tiny", "* p[at] - q[at])", "* p[at])"),
        "temperature twice": (
            "temperatures",
            "p, best = logits.softmax(2)",
            "p, best = (logits / temperatures[..., None]).softmax(2)",
        ),
        "wrong bonus row": ("tiny", "target_logits[row, :width]", "target_logits[row.minimum(last - 1), :width]"),
        "slot for request": ("ragged", "temperature[slot, None]", "temperature[request, None]"),
        "noise reused": ("chained", "pos[first[:, 0]]", "pos[first[:, 0]] * 0"),
        "noise keyed by position": (
            "chained-coins",
            "    u, final = ",
            "    u[:, :-1] = torch.cat([uniforms(seed[slot], pos[at], 1) for at in row.T], 1)\n    u, final = ",
        ),
        "rho left out": ("block", "rho[at][:, None] * p[at]", "p[at]"),
        "wrong watermark hash": ("watermark", "0x574D544B", "0x574D544C"),
    },
}
CASES = [pytest.param(problem, *edit, id=name) for problem, own in FAULTS.items() for name, edit in own.items()]


@pytest.mark.parametrize(("problem", "workload", "old", "new"), CASES)
def test_a_wrong_kernel_is_incorrect(altered, problem, workload, old, new):
    solutions = [altered(f"torch_{problem}", old, new)]
    (result,) = arena.check(problem, solutions=solutions, workloads=[workload], device="cpu", seed=1)
    assert result.status == "incorrect", result.reason


def test_a_sampler_that_idles_while_timed_fails_although_any_token_is_possible(workspace, altered):
    old = "    if weights.is_cuda:"
    idle = "    run.calls = getattr(run, 'calls', 0) + 1\n    if run.calls > 2:\n        weights = weights * 0\n"
    options = {"workloads": ["v151936-d4096-b16"], "settings": {"vocab_size": 2000, "hidden_size": 64}}
    solutions = [altered("torch_fused_mm_sampling", old, idle + old)]
    (result,) = arena.run("fused_mm_sampling", solutions=solutions, device="cpu", seed=1, **options)
    assert (result.status, result.failure.phase) == ("incorrect", "timing")


@pytest.mark.parametrize(
    ("old", "new", "status", "code"),
    [
        ("samples + rank * len(weights)", "samples", "incorrect", "wrong-frequency"),
        ("scores.argmax(0, keepdim=True)", "scores.argmax(0, keepdim=True) * 0 + rank", "incorrect", "ranks-differ"),
        ("device=logits.device)[rank]", "device=logits.device)[0]", "incorrect", "wrong-frequency"),
        ("    if greedy_sampling:", "    assert not rank\n    if greedy_sampling:", "error", "raised"),
        ("    if greedy_sampling:", "    while rank:\n        pass\n    if greedy_sampling:", "timeout", "timeout"),
    ],
)
def test_a_faulty_rank_ends_all_with_a_verdict(altered, old, new, status, code):
    options = {"workloads": ["two-ranks-equal"], "compile_timeout": 2 if status == "timeout" else 600}
    solutions = [altered("torch_fused_mm_sampling", old, new)]
    (result,) = arena.check("fused_mm_sampling", solutions=solutions, device="cpu", seed=1, **options)
    assert (result.status, result.failure.code) == (status, code)
