"""Calls a backend of every operator on values that no caller should send. It must return, with ids in range.

Usage: python hostile.py DEVICE BACKEND. It is a script so that a test can stop it if it hangs.
"""

import sys

import torch
from workloads import inputs_of

from arena import kernels
from arena.tensors.inputs import call

WORKLOADS = {
    "top_k_sampling": "b8-k50",
    "top_p_sampling": "b8-p90",
    "top_k_top_p_sampling": "b8-k50-p90",
    "top_k_per_row_decode": "r1-n129280-k1024",
    "gqa_paged_decode": "long-tail",
    "fused_mm_sampling": "with-logits",
    "rejection_sampling": "block-ragged",
    "sample_from_logits": "whole-vocabulary",
    "paged_attention": "sinks-when-split",
}
VALUES = torch.nan, torch.inf, -torch.inf, -1.0, 0.0, 3e38, 1e-42


def spoilt(inputs, rng):
    """Some or all of each float tensor's values are replaced."""
    found = dict(inputs)
    for name, value in inputs.items():
        if torch.is_tensor(value) and value.is_floating_point() and torch.rand((), generator=rng) < 0.6:
            share = [1e-5, 0.01, 0.5, 1][torch.randint(4, (), generator=rng)]
            choices = torch.tensor(VALUES)[torch.randint(len(VALUES), (2,), generator=rng)]
            values = choices[torch.randint(2, value.shape, generator=rng)].to(value)
            found[name] = values.where(torch.rand(value.shape, generator=rng).to(value.device) < share, value)
    return found


if __name__ == "__main__":
    device, backend = sys.argv[1:]
    rng = torch.Generator().manual_seed(0)
    for name, workload in WORKLOADS.items():
        problem, inputs = inputs_of(name, workload, device)
        run, first = getattr(kernels, name).using(backend), next(iter(inputs.values()))
        for turn in range(40 if device == "cuda" else 8):
            print(name, turn, flush=True)
            found = call(problem, run, spoilt(inputs, rng))
            if name.endswith(("p_sampling", "k_sampling", "from_logits")):
                tokens = found if torch.is_tensor(found) else found[0]
                assert ((tokens >= 0) & (tokens < first.shape[1])).all()
            elif device == "cuda":
                torch.cuda.synchronize()
    if backend == "cuda":
        problem, inputs = inputs_of("gqa_paged_decode", "b16-t23079", device)
        call(problem, kernels.gqa_paged_decode, inputs | {"kv_indptr": inputs["kv_indptr"].flip(0)})[0].cpu()
