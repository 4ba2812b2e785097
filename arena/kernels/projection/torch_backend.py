"""Unfused PyTorch: the logits, then an inverse CDF. Shards race, each with its log-sum-exp and one draw."""

from typing import Any

import torch

from .arguments import seed_of
from .exchange import group_of


def execute(call: Any) -> Any:
    weights, hidden_states, num_samples, tp = call.weights, call.hidden_states, call.num_samples, call.tp
    seed, device_seed = seed_of(call)
    if weights.is_cuda:
        logits = torch.mm(hidden_states, weights.T, out_dtype=torch.float32)
    else:
        logits = hidden_states.float() @ weights.float().T
    rank, size = (0, 1) if tp is None else (tp.rank, tp.size)
    if call.greedy_sampling:
        scores, samples = (best.repeat(1, num_samples) for best in logits.max(1, keepdim=True))
    else:
        rng = torch.Generator(logits.device).manual_seed(seed if device_seed is None else int(device_seed))
        shape = size, 2, len(logits), num_samples
        inner, outer = torch.rand(shape, generator=rng, dtype=torch.float64, device=logits.device)[rank]
        scaled = logits / call.temperature.view(()).float().clamp(min=2.0**-80)  # at 0, a largest logit wins
        ends = scaled.softmax(1).cumsum(1, dtype=torch.float64)
        samples = torch.searchsorted(ends, inner * ends[:, -1:], right=True).clamp(max=len(weights) - 1)
        scores = inner if tp is None else scaled.logsumexp(1, keepdim=True) - outer.log().neg().log()
    if group := group_of(tp):
        mine = torch.stack([scores.double(), (samples + rank * len(weights)).double()])
        everyone = [torch.empty_like(mine) for _ in range(size)]
        torch.distributed.all_gather(everyone, mine, group)
        scores, tokens = torch.stack(everyone, 1)
        samples = tokens.gather(0, scores.argmax(0, keepdim=True))[0].long()
    return (samples, logits) if call.return_logits else samples
