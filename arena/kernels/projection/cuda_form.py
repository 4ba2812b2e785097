"""Fused projection and sampling for Hopper, by one of two kernels."""

from typing import Any

import torch
from torch import Tensor

from ..driver import card_of
from .arguments import aligned, checked_seed
from .exchange import winners
from .few_rows import are_few, launch_few_rows
from .tiles import launch_tiles


def fused_mm_sampling(
    weights: Tensor,
    hidden_states: Tensor,
    num_samples: int,
    temperature: Tensor,
    seed: int | Tensor,
    greedy_sampling: bool = False,
    tp: Any = None,
    return_logits: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    seed, device_seed = checked_seed(weights, hidden_states, num_samples, temperature, seed)
    card = card_of("weights", weights.device)
    if card.capability != (9, 0):
        raise NotImplementedError("needs a Hopper card")
    weights, hidden_states = aligned(weights), aligned(hidden_states)
    (vocab_size, width), batch_size = weights.shape, len(hidden_states)
    samples = weights.new_empty(batch_size, num_samples, dtype=torch.int64)
    logits = weights.new_empty(batch_size, vocab_size if return_logits else 0, dtype=torch.float32)
    if batch_size:
        launch = launch_few_rows if num_samples == 1 and are_few(batch_size, width) else launch_tiles
        launch(
            card,
            weights,
            hidden_states,
            {"GREEDY": bool(greedy_sampling), "LOGITS": bool(return_logits)},
            vocab_size=vocab_size,
            batch_size=batch_size,
            temperature=temperature.float(),
            seed=seed,
            device_seed=device_seed,
            first_id=0 if tp is None else tp.rank * vocab_size,
            samples=samples,
            logits=logits,
            decode=tp is None,
        )
    samples = samples if tp is None else winners(samples, tp)
    return (samples, logits) if return_logits else samples
