"""How often `sample_from_logits` gives vLLM's own token, mask and log-probabilities. Needs a GPU, and vLLM.

Where the tokens differ, it counts whose is the reference's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import torch
from common import call_of, inputs_of, problem_of, reference_of
from survey import made
from torch import Tensor
from vllm.v1.worker.gpu.structured_outputs import _apply_grammar_bitmask_kernel

from arena.tensors.inputs import Inputs

PROBLEM, DRAWS, BATCH = "sample_from_logits", 60_000, 420  # draws of each kind
TIMED = {
    "t": [0, 0.7, 0.7, 1, 1, 0.8, 1],
    "least_p": [0, 0, 0, 0, 0, 0.05, 0],
    "k": [0, 50, 20, 64, 0, 0, 0],
    "p": [1, 0.9, 0.8, 0.95, 0.95, 1, 1],
}
# Lists of coprime lengths, so that every value meets every other.
CROSSED = {
    "t": [0, 0.7, 1, 0.8, 1, 1.3, 0.6],
    "least_p": [0, 0, 0, 0.05],
    "k": [0, 20, 50],
    "p": [1, 0.8, 0.95, 0.9, 1],
}


def batches() -> Iterator[tuple[str, Inputs]]:
    timed = [workload for workload in problem_of(PROBLEM).workloads.values() if workload.is_timed]
    for seed in range(-(-DRAWS // sum(workload.values["batch_size"] for workload in timed))):
        for workload in timed:
            yield "timed workloads", inputs_of(PROBLEM, workload.name, seed)
    for kind, settings in ("the timed settings", TIMED), ("crossed settings", CROSSED):
        for seed in range(-(-DRAWS // BATCH)):
            options = {"masked": True, "n": 5} if seed % 3 == 0 else {}
            values = {"batch_size": BATCH, "rows": "model", **settings, **options}
            yield f"model rows, {kind}" + ", masked" * bool(options), made(PROBLEM, values, seed)


def masked_by_vllm(inputs: Inputs) -> Inputs:
    logits, allowed = inputs["logits"].clone(), inputs["allowed"]
    (rows, size), block = logits.shape, 8192
    bounds = torch.arange(rows + 1, dtype=torch.int32, device="cuda")
    _apply_grammar_bitmask_kernel[rows, -(-size // block)](
        logits, logits.stride(0), bounds, bounds, allowed, allowed.stride(0), size, MASK_STRIDE=1
    )
    return inputs | {"logits": logits, "allowed": None}


def differences(inputs: Inputs, ours: Tensor, theirs: Tensor) -> dict[str, int]:
    other = ours != theirs
    rows = {name: value[other] for name, value in inputs.items() if isinstance(value, Tensor)}
    right = reference_of(PROBLEM).run(**rows)
    counts = {"other tokens": other, "ours is right": ours[other] == right, "vLLM's is": theirs[other] == right}
    counts["with min-p"] = rows["min_p"] > 0
    return {"draws": len(ours)} | {name: int(found.sum()) for name, found in counts.items()}


def main() -> None:
    counts, largest_gap = defaultdict[str, Counter[str]](Counter), 0.0
    for kind, inputs in batches():
        for_vllm = inputs if inputs["allowed"] is None else masked_by_vllm(inputs)
        ours = call_of(problem_of(PROBLEM), f"cuda_{PROBLEM}", inputs)()
        theirs = call_of(problem_of(PROBLEM), f"vllm_{PROBLEM}", for_vllm)()
        if inputs["num_logprobs"] is not None:
            same = ours[0] == theirs[0]
            largest_gap = max(largest_gap, float((ours[2] - theirs[2])[same].abs().max()))
            counts["ranks"].update(compared=int(same.sum()), other=int((ours[3] != theirs[3])[same].sum()))
            ours, theirs = ours[0], theirs[0]
        counts[kind].update(differences(inputs, ours, theirs))
    print(torch.cuda.get_device_name(), *(f"{kind}: {dict(own)}" for kind, own in counts.items()), sep="\n")
    print(f"log-probabilities differ by up to {largest_gap:.1e}")


if __name__ == "__main__":
    main()
