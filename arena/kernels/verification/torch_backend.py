"""Verification with whole probability tensors, for all requests at once, and with counter-based noise."""

from typing import Any

import torch
from torch import Tensor

MASK = (1 << 32) - 1
Word = Tensor | int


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

    u = _uniforms(seed[slot].long(), pos[first[:, 0]], steps + 2)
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
        scores = weights.log() + _watermark_gumbel(watermark_key, contexts[row[at]], width)
        token = torch.where(marked, scores.argmax(1), token)
    drafts[at] = torch.where(greedy[:, 0], best[at], token)
    return drafts, (accepted + 1).int()


def _philox(a: Word, b: Word, c: Word, d: Word, low: Word, high: Word) -> list[Tensor]:
    for round_ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57  # int64 wraps, and keeps all 64 bits
        a, b = ((second >> 32) ^ b ^ (low + round_ * 0x9E3779B9)) & MASK, second & MASK
        c, d = ((first >> 32) ^ d ^ (high + round_ * 0xBB67AE85)) & MASK, first & MASK
    return [torch.as_tensor(word) for word in (a, b, c, d)]


def _uniforms(seeds: Tensor, positions: Tensor, count: int) -> Tensor:
    """[requests, count] in float64, strictly between 0 and 1."""
    seeds, positions, index = seeds[:, None], positions.long()[:, None], torch.arange(count, device=seeds.device)
    upper, lower, _, _ = _philox(index, positions >> 32 & MASK, positions & MASK, 0x766572, seeds, seeds >> 32)
    return ((upper << 20 | lower >> 12).double() + 0.5) * 2.0**-52


def _watermark_gumbel(key: int, contexts: Tensor, width: int) -> Tensor:
    length, low, high = contexts.shape[1], key & MASK, key >> 32
    zero = contexts.new_zeros(len(contexts), 1, dtype=torch.int64)
    state = [zero + 0x574D4358, zero + length, zero, zero]
    for start in range(0, length, 4):
        a, b, c, d = (
            old ^ (contexts[:, start + j, None].long() & MASK if start + j < length else MASK - j)
            for j, old in enumerate(state)
        )
        state = _philox(a, b, c, d, low ^ start, high)
    quads = torch.arange((width + 3) // 4, device=contexts.device)
    words = _philox(quads, state[0], state[1], state[2], low ^ state[3], high ^ 0x574D544B)
    ceiling = ((torch.stack(words, 2).flatten(1)[:, :width] >> 8) + 1).float() / (1 << 24)
    return -torch.log(-torch.log((ceiling.view(torch.int32) - 1).view(torch.float32)))
