"""Fused projection and sampling for Hopper, by one of two kernels."""

from collections.abc import Callable
from typing import Any

import torch

from ..runtime.driver import gpu_of
from .arguments import aligned, seed_of
from .exchange import winners
from .few_rows import are_few, plan_few_rows
from .tiles import plan_tiles


def plan(call: Any) -> Callable[[Any], Any]:
    gpu, (vocab_size, width), batch_size = gpu_of("weights", call.weights), call.weights.shape, len(call.hidden_states)
    if gpu.capability != (9, 0) or gpu.largest_cluster < 2:
        raise NotImplementedError("needs a Hopper GPU")
    options = {"GREEDY": bool(call.greedy_sampling), "LOGITS": bool(call.return_logits)}
    plan_kernel = plan_few_rows if call.num_samples == 1 and are_few(batch_size, width) else plan_tiles
    launch = plan_kernel(gpu, call, options) if batch_size else lambda *matrices, **common: None

    def execute(call: Any) -> Any:
        (seed, device_seed), tp = seed_of(call), call.tp
        samples = call.weights.new_empty(batch_size, call.num_samples, dtype=torch.int64)
        logits = call.weights.new_empty(batch_size, vocab_size, dtype=torch.float32) if call.return_logits else None
        launch(
            aligned(call.weights),
            aligned(call.hidden_states),
            vocab_size=vocab_size,
            batch_size=batch_size,
            temperature=call.temperature.float(),
            seed=seed,
            device_seed=device_seed,
            first_id=0 if tp is None else tp.rank * vocab_size,
            samples=samples,
            logits=logits,
            decode=tp is None,
        )
        samples = samples if tp is None else winners(samples, tp)
        return samples if logits is None else (samples, logits)

    return execute
