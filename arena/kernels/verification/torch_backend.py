"""Verification with whole probability tensors, for all requests at once."""

from typing import Any

import torch
from torch import Tensor

from .torch_noise import uniforms, watermark_gumbel


def execute(call: Any) -> tuple[Tensor, Tensor]:
    target_logits, draft_logits, draft_sampled = call.target_logits, call.draft_logits, call.draft_sampled
    cu_num_logits, pos, idx_mapping, seed = call.cu_num_logits, call.pos, call.idx_mapping, call.seed
    contexts, watermarking, watermark_key = call.contexts, call.watermarking, call.watermark_key
    steps, rates, skips = int(call.num_speculative_steps), call.synthetic_conditional_rates, call.watermarking_skip_mask
    width = target_logits.shape[1]
    step = torch.arange(steps + 1, device=pos.device)
    request, slot = torch.arange(len(idx_mapping), device=pos.device), idx_mapping.long()
    first, last = cu_num_logits[: len(slot), None].long(), cu_num_logits[1 : len(slot) + 1, None] - 1
    row = torch.minimum(first + step, last)
    drafts = draft_sampled[torch.minimum(row + 1, last)].long()
    drafted = ((row < last) & (drafts >= 0)).cumprod(1).bool()
    x = drafts.clamp(0, width - 1)[..., None]
    greedy = call.temperature[slot, None] == 0
    temperatures = (call.temperature if call.draft_temperature is None else call.draft_temperature)[slot, None]

    logits = target_logits[row].float()
    p, best = logits.softmax(2), logits.argmax(2)
    q = torch.zeros_like(p)
    if draft_logits is None:
        q.scatter_(2, x, 1)
    else:
        unscaled = draft_logits[slot, :steps, :width]
        below_top = unscaled - unscaled.amax(2, keepdim=True).float()  # first, or a low temperature magnifies rounding
        q[:, :steps, : unscaled.shape[2]] = below_top.div_(temperatures[..., None]).softmax(2)
    q.masked_fill_(~drafted[..., None], 0)
    ratio = (p.gather(2, x) / q.gather(2, x)).nan_to_num(0)[..., 0]

    u = uniforms(seed[slot].long(), pos[first[:, 0]], steps + 2)
    u, final = u[:, :-1], u[:, -1:]
    accepts = torch.where(greedy, drafts == best, u < ratio)
    if rates is not None:
        accepts = u < torch.nn.functional.pad(rates[:steps], (0, 1))
    accepted, rho = (accepts & drafted).cumprod(1).sum(1), torch.ones_like(ratio)
    if call.use_block_verification:
        for i in range(steps):
            rho[:, i + 1] = (rho[:, i] * ratio[:, i]).clamp(max=1)
        mass = (rho[..., None] * p - q).clamp(min=0).sum(2)
        chance = torch.where(drafted, (mass / (mass + (1 - rho))).nan_to_num(1), rho)
        passed = (u <= chance) & (step <= drafted.sum(1, keepdim=True))
        accepted = torch.where(greedy[:, 0], accepted, (step * passed).amax(1))

    at = request, accepted
    weights = (rho[at][:, None] * p[at] - q[at]).clamp(min=0)
    weights = torch.where(weights.sum(1, keepdim=True) > 0, weights, p[at])
    cumulative = weights.double().cumsum(1)  # one 52-bit uniform serves `use_fp64` too
    token = torch.searchsorted(cumulative, final * cumulative[:, -1:])[:, 0].clamp(max=width - 1)
    if contexts is not None and watermarking is not None and watermark_key is not None:
        marked = watermarking[slot].bool()
        marked = marked if skips is None else marked & ~skips[row[at]].bool()
        scores = weights.log() + watermark_gumbel(watermark_key, contexts[row[at]], width)
        token = torch.where(marked, scores.argmax(1), token)
    drafts[at] = torch.where(greedy[:, 0], best[at], token)
    return drafts, (accepted + 1).int()
