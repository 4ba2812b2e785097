"""How often `sample_from_logits` gives vLLM's own token, mask and log-probabilities. Needs a card, and vLLM."""

from collections import Counter
from collections.abc import Iterator

import torch
from common import call_of, inputs_of, problem_of
from survey import made
from vllm.v1.worker.gpu.structured_outputs import _apply_grammar_bitmask_kernel

from arena.execute.inputs import Inputs

PROBLEM, DRAWS = "sample_from_logits", 60_000  # on the timed workloads, and as many on a real model's rows
MIXED = {"t": [0, 0.7, 1, 0.8, 1, 1.3, 0.6], "least_p": [0, 0, 0, 0.05], "k": [0, 20, 50], "p": [1, 0.8, 0.95, 0.9, 1]}


def batches() -> Iterator[tuple[str, Inputs]]:
    timed = [workload for workload in problem_of(PROBLEM).workloads.values() if workload.is_timed]
    for seed in range(-(-DRAWS // sum(workload.values["batch_size"] for workload in timed))):
        for workload in timed:
            yield "timed workloads", inputs_of(PROBLEM, workload.name, seed)
    for seed in range(-(-DRAWS // 420)):
        options = {"masked": True, "n": 5} if seed % 3 == 0 else {}
        yield "model rows", made(PROBLEM, {"batch_size": 420, "rows": "model", **MIXED, **options}, seed)


def masked_by_vllm(inputs: Inputs) -> Inputs:
    logits, allowed = inputs["logits"].clone(), inputs["allowed"]
    (rows, size), block = logits.shape, 8192
    bounds = torch.arange(rows + 1, dtype=torch.int32, device="cuda")
    _apply_grammar_bitmask_kernel[rows, -(-size // block)](
        logits, logits.stride(0), bounds, bounds, allowed, allowed.stride(0), size, 1, block
    )
    return inputs | {"logits": logits, "allowed": None}


def main() -> None:
    counts, largest_gap = Counter[str](), 0.0
    for kind, inputs in batches():
        masked = inputs["allowed"] is not None
        ours = call_of(problem_of(PROBLEM), f"cuda_{PROBLEM}", inputs)()
        theirs = call_of(problem_of(PROBLEM), f"vllm_{PROBLEM}", masked_by_vllm(inputs) if masked else inputs)()
        same = ours == theirs if inputs["num_logprobs"] is None else ours[0] == theirs[0]
        kind += ", masked" * masked
        counts.update({f"{kind}: draws": len(same), f"{kind}: other tokens": int((~same).sum())})
        if inputs["num_logprobs"] is not None:
            largest_gap = max(largest_gap, float((ours[2] - theirs[2])[same].abs().max()))
            counts.update({"with log-probabilities": len(same), "other ranks": int((ours[3] != theirs[3])[same].sum())})
    print(torch.cuda.get_device_name(), dict(counts), f"log-probabilities differ by up to {largest_gap:.1e}", sep="\n")


if __name__ == "__main__":
    main()
