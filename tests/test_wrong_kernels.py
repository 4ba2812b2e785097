"""Each fault is one edit to a shipped PyTorch solution."""

import pytest

import arena

FAULTS = {
    "gqa_paged_decode": {
        "natural-log lse": ("other-scale", " * LOG2_E", ""),
        "wrong grouping": (
            "other-scale",
            "queries.unflatten(1, (keys.shape[1], -1))",
            "queries.unflatten(1, (-1, keys.shape[1])).transpose(1, 2)",
        ),
        "lost tail": ("long-tail", "table[begin:end]", "table[begin : end - 1]"),
        "finite lse when empty": ("empty-between", "scores.logsumexp(3)", "scores.logsumexp(3).clamp(min=-5e4)"),
        "ignored kv_indices": ("other-scale", "given.table[begin:end]", "torch.arange(begin, end)"),
        "fixed scale": ("other-scale", "q.float() * (given.scale if", "q.float() * (128**-0.5 if"),
        "no maximum subtracted": ("extreme-scores", "scores.logsumexp(3)", "scores.exp().sum(3).log()"),
    },
    "paged_attention": {
        "window one short": ("window", "ages >= given.window", "ages >= given.window - 1"),
        "window one long": ("drafts-in-a-window", "ages >= given.window", "ages > given.window"),
        "drafts see later drafts": ("drafts", "(ages < 0) | ", ""),
        "drafts see the next": ("drafts", "ages < 0", "ages < -1"),
        "zero weight before the window": (
            "window",
            "tokens % page)",
            "tokens % page)\n        output[b] += 0 * given.v_cache[given.table[b, 0], 0].sum()",
        ),
        "ignored sinks": ("sinks", "if given.sinks is not None", "if False"),
        "scaled sinks": ("sinks", "lse - given.sinks.view", "lse - given.scale * given.sinks.view"),
        "swapped scales": ("float8", "[0], values * given.kv_scales[1]", "[1], values * given.kv_scales[0]"),
        "one scale": ("float8", "given.kv_scales[1]", "given.kv_scales[0]"),
        "zero weight past the end": (
            "past-the-end",
            "tokens % page)",
            "tokens % page)\n        output[b] += 0 * given.v_cache[given.table[b, (length - 1) // page]].sum()",
        ),
        "group rounded to a power of two": (
            "group-of-7",
            "    queries = q.float()",
            "    q = q[:, torch.arange(q.shape[1]).clamp(max=15)]\n    queries = q.float()",
        ),
    },
    "sample_from_logits": {
        "higher id first": ("ties", "* vocab_size - ids", "* vocab_size + ids"),
        "greedy takes the last tie": (
            "ties",
            "    greedy = ",
            "    first = vocab_size - 1 - raw.flip(1).argmax(1, keepdim=True)\n    greedy = ",
        ),
        "top-p before top-k": ("filter-order", "through[:, -1:].where(k < vocab_size, whole_mass)", "whole_mass"),
        "min-p before temperature": ("filter-order", "(scaled < min_p", "(raw - top < min_p"),
        "crossing token dropped": ("filter-order", "through - weights < allowance", "through < allowance"),
        "uniform rounds to one": ("ends-of-the-noise", ".clamp(max=1 - 2**-24)", ""),
        "ties kept when alone": (
            "ties-alone",
            "    candidates, kept =",
            "    k = k * 1000\n    candidates, kept =",
        ),
        "low half of the seed": ("noise", "seed, seed >> 32, pos", "seed, seed * 0, pos"),
        "one seed for all": ("noise", "gumbel(seed[:, None]", "gumbel(seed[:1, None]"),
        "ignored position": ("noise", "seed >> 32, pos, ids", "seed >> 32, pos * 0, ids"),
        "mask bits reversed": ("mask", ">> ids % 32", ">> 31 - ids % 32"),
        "logprobs after temperature": ("logprobs", "raw.log_softmax(1)", "scaled.log_softmax(1)"),
        "logprobs before the mask": ("mask", "raw.log_softmax(1)", "logits.float().log_softmax(1)"),
        "ranks without ties": (
            "only-the-tokens-logprob",
            "(raw >= raw.gather(1, tokens)).sum(1)",
            "(raw > raw.gather(1, tokens)).sum(1) + 1",
        ),
    },
    "top_k_per_row_decode": {
        "rounded keys": ("last-bits", "keys.topk(", "(keys >> 4).topk("),
        "ignored next_n": ("ragged", "torch.arange(1 - next_n, 1, device=logits.device)", "torch.zeros(next_n).int()"),
        "no padding": ("short-rows", "columns >= lengths, -1", "columns >= lengths, 0"),
        "repeated column": ("constant", ")).indices", ")).indices[:, :1].expand(-1, top_k)"),
    },
    "fused_mm_sampling": {
        "bfloat16 maxima": ("close-pair", "logits.max(1,", "logits.bfloat16().max(1,"),
        "bfloat16 scores": ("large-logits", "logits / call.temp", "logits.bfloat16().float() / call.temp"),
        "ignored temperature": ("hot", "call.temperature.view(())", "torch.ones(())"),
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
        "wrong bonus row": ("tiny", "target_logits[row]", "target_logits[row.minimum(last - 1)]"),
        "slot for request": ("ragged", "call.temperature[slot, None]", "call.temperature[request, None]"),
        "noise reused": ("chained", "pos[first[:, 0]]", "pos[first[:, 0]] * 0"),
        "noise keyed by position": (
            "chained-coins",
            "    u, final = ",
            "    u[:, :-1] = torch.cat([_uniforms(seed[slot], pos[at], 1) for at in row.T], 1)\n    u, final = ",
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
        (
            "    if group := group_of(tp):\n        mine",
            "    assert not rank\n    if group := group_of(tp):\n        mine",
            "error",
            "raised",
        ),
        (
            "    if call.greedy_sampling:",
            "    while rank:\n        pass\n    if call.greedy_sampling:",
            "timeout",
            "timeout",
        ),
    ],
)
def test_a_faulty_rank_ends_all_with_a_verdict(altered, old, new, status, code):
    options = {"workloads": ["two-ranks-equal"], "compile_timeout": 2 if status == "timeout" else 600}
    solutions = [altered("torch_fused_mm_sampling", old, new)]
    (result,) = arena.check("fused_mm_sampling", solutions=solutions, device="cpu", seed=1, **options)
    assert (result.status, result.failure.code) == (status, code)


@pytest.mark.parametrize(
    ("old", "new"), [("allowance = p *", "allowance = (1 + 1e-6) * p *"), (".exp().double()", ".exp()")]
)
def test_rounding_at_a_cut_is_no_fault(altered, old, new):
    solutions, workloads = [altered("torch_sample_from_logits", old, new)], ["constant", "ties", "filter-order"]
    results = arena.check("sample_from_logits", solutions=solutions, workloads=workloads, device="cpu", seed=1)
    assert [result.reason for result in results if result.status != "passed"] == []
