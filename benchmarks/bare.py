"""Times the rivals that miss a problem's contract by design, and stores their times as results off the board.

Name problems to run only those.
"""

import secrets
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from statistics import median

import torch
from common import SEEDS, SPACE, Work, inputs_of, module_of, problem_of

from arena.adapters.tuning import Run, fastest, latency_us
from arena.boards import store
from arena.outcomes.result import METHOD, Result
from arena.tensors.inputs import Inputs
from arena.workspace import staleness, standalone


def flashinfer_from_logits(inputs: Inputs) -> Work | None:
    """It has noise of its own, and one kind of filter for the whole batch. It gets no mask or log-probabilities."""
    from flashinfer import sampling

    from arena.adapters.flashinfer import sampler

    logits, rows = inputs["logits"], slice(None) if inputs["slots"] is None else inputs["slots"]
    t, min_p, k, p = (inputs[name][rows] for name in ("temperature", "min_p", "top_k", "top_p"))
    by_k, by_p, by_min_p = bool(((k > 0) & (k < logits.shape[1])).any()), bool((p < 1).any()), bool((min_p > 0).any())
    if inputs["allowed"] is not None or bool((t == 0).any()) or (by_min_p and (by_k or by_p)):
        return None
    unscaled = bool((t == 1).all())

    def probs() -> torch.Tensor:
        return sampling.softmax(logits.float(), t)

    def scaled() -> torch.Tensor:
        return logits.float() if unscaled else logits / t[:, None]

    ways: list[Run] = [lambda: sampling.sampling_from_probs(probs()), lambda: sampling.sampling_from_logits(scaled())]
    if by_min_p:
        ways = [lambda: sampling.min_p_sampling_from_probs(probs(), min_p, deterministic=False)]
    elif by_k or by_p:
        draw = sampler(logits.shape[1], k if by_k else None, p if by_p else None, torch.int32)
        ways = [lambda: draw(probs())]
    if by_k and bool((k > 0).all()):
        options = {"top_k_max": int(k.max()), "deterministic": False}
        ways.append(lambda: sampling.top_k_top_p_sampling_from_logits(scaled(), k, p, **options))
    tokens = fastest(ways.__getitem__, range(len(ways)), t)
    if inputs["num_logprobs"] is None:
        return tokens
    from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores  # as vLLM adds them to FlashInfer's token

    return lambda: compute_topk_scores(logits, inputs["num_logprobs"], tokens().long())


def flashinfer_in_int32(inputs: Inputs) -> Work:
    """Its cake sampler gives only int32 tokens, which the adapter converts in a second launch."""
    from arena.adapters.flashinfer import sampler

    probs = inputs["probs"]
    return partial(sampler(probs.shape[1], inputs["top_k"], inputs.get("top_p"), torch.int32), probs)


def flash_attention_in_float8(inputs: Inputs) -> Work | None:
    """It takes the query in float8 too."""
    from arena.adapters.flash_attention import planned

    if inputs["kv_scales"] is None or inputs["q"].dtype != torch.bfloat16:
        return None
    k, lengths, q = inputs["k_cache"], inputs["seq_lens"], inputs["q"].flatten(0, 1).to(torch.float8_e4m3fn)
    scales = [torch.full((len(lengths), k.shape[2]), x, device="cuda") for x in (1.0, *inputs["kv_scales"].tolist())]
    attend = planned(q, k, inputs["block_table"], lengths, inputs["window"], lengths)
    return partial(attend, q, k, inputs["v_cache"], inputs["sm_scale"], None, scales)


def xqa_in_float8(inputs: Inputs) -> Work | None:
    """It takes the cache's scales from the host."""
    from arena.adapters.xqa import planned

    if inputs["kv_scales"] is None:
        return None
    q, k, (k_scale, v_scale) = inputs["q"].flatten(0, -3), inputs["k_cache"], inputs["kv_scales"].tolist()
    attend = planned(q, k, inputs["block_table"], inputs["seq_lens"], inputs["window"], inputs["q_starts"])
    return partial(attend, q, k, inputs["v_cache"], inputs["sm_scale"] * k_scale, inputs["sinks"], v_scale)


def flash_attention_with_natural_lse(inputs: Inputs) -> Work:
    q, k, v, indptr, indices, scale = inputs.values()
    return partial(module_of("flashattention_gqa_paged_decode").bare(q, k, indptr, indices), q, k, v, scale)


BARE: dict[str, dict[str, Callable[[Inputs], Work | None]]] = {
    "sample_from_logits": {"FlashInfer": flashinfer_from_logits},
    "top_k_sampling": {"FlashInfer": flashinfer_in_int32},
    "top_k_top_p_sampling": {"FlashInfer": flashinfer_in_int32},
    "paged_attention": {"FlashAttention 3": flash_attention_in_float8, "FlashInfer XQA": xqa_in_float8},
    "gqa_paged_decode": {"FlashAttention 3": flash_attention_with_natural_lse},
}


def measured_us(name: str, workload: str, rival: str) -> float | None:
    calls = [BARE[name][rival](inputs_of(name, workload, seed)) for seed in SEEDS]
    return round(median(latency_us(call, calls=41) for call in calls if call), 2) if all(calls) else None


def record(name: str, workload: str, rival: str, hardware: str, time_us: float, run: str) -> Result:
    """It goes stale with the workload, the reference that makes the inputs, and the adapters."""
    problem = problem_of(name)
    roots = staleness.Roots(SPACE.root, problem, None)
    used = [*standalone.with_imports(problem.reference), *staleness.ADAPTERS.glob("*.py")]
    files = {roots.name_of(file): staleness.of_file(roots.name_of(file), file) for file in used}
    return Result(
        problem=name,
        solution=rival,
        path=f"off-board/{rival}",
        author=rival,
        off_board=True,
        workload=workload,
        kind="timed",
        hardware=hardware,
        status="passed",
        latency_us=time_us,
        seed=SEEDS[0],
        created=datetime.now(UTC).isoformat(timespec="microseconds"),
        run=run,
        method=METHOD,
        files=files,
        solution_digest=staleness.of_files(files),
        workload_digest=staleness.of_workloads(problem, [problem.workloads[workload]])[workload],
    )


def main(names: list[str]) -> None:
    hardware, run = torch.cuda.get_device_name(), secrets.token_hex(8)
    for name in names:
        file = store.RunFile(SPACE.results(None), hardware, name)
        for workload in (w.name for w in problem_of(name).workloads.values() if w.is_timed):
            for rival in BARE[name]:
                if time_us := measured_us(name, workload, rival):
                    file.add(record(name, workload, rival, hardware, time_us, run))


if __name__ == "__main__":
    if unknown := [name for name in sys.argv[1:] if name not in BARE]:
        sys.exit(f"{unknown[0]} has no bare rival. These do: {', '.join(BARE)}")
    main(sys.argv[1:] or list(BARE))
