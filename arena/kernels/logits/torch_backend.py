"""Sampling from logits in plain PyTorch. Only the ranks that a filter can keep are sorted, and get noise."""

from typing import Any

import torch
from torch import Tensor

WORD = 0xFFFFFFFF
FIRST_TRY = 2048  # ranks, which hold most nuclei


def execute(call: Any) -> Any:
    logits, pos, allowed, num_logprobs = call.logits, call.pos, call.allowed, call.num_logprobs
    temperature, min_p, top_k, top_p, seed = settings_of_rows(call)
    vocab_size = logits.shape[1]
    ids = torch.arange(vocab_size, device=logits.device)
    raw = logits.float().nan_to_num(-torch.inf, torch.inf, -torch.inf)
    if allowed is not None:
        raw = raw.masked_fill((allowed[:, ids // 32] >> ids % 32) & 1 == 0, -torch.inf)
    top, first = raw.max(1, keepdim=True)
    greedy = ~(temperature[:, None] > 0) | top.isinf()
    scaled = (raw - top) / temperature[:, None]
    scaled = scaled.masked_fill(greedy | (scaled < min_p[:, None].clamp(0, 1).log()), -torch.inf).scatter_(1, first, 0)
    k = top_k.where((top_k > 0) & (top_k < vocab_size), vocab_size)[:, None]

    candidates, kept = _survivors(raw, scaled, k, top_p[:, None])
    scores = scaled.gather(1, candidates) + gumbel(seed[:, None], pos[:, None], candidates)
    tokens = candidates.gather(1, scores.masked_fill(~kept, -torch.inf).argmax(1, keepdim=True))
    if num_logprobs is None:
        return tokens[:, 0]
    shown = torch.cat([tokens, raw.topk(num_logprobs).indices], 1)
    return tokens[:, 0], shown, raw.log_softmax(1).gather(1, shown), (raw >= raw.gather(1, tokens)).sum(1)


def settings_of_rows(call: Any) -> list[Tensor]:
    """The temperature, min-p, top-k, top-p and seed of each row, on the device."""
    settings = call.temperature, call.min_p, call.top_k, call.top_p, call.seed
    on_device = [values.to(call.logits.device, non_blocking=True) for values in settings]
    return [values.contiguous() if call.slots is None else values[call.slots] for values in on_device]


def _survivors(raw: Tensor, scaled: Tensor, k: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
    """Ids that include all survivors of top-k and top-p, and which of them those are."""
    vocab_size = raw.shape[1]
    ids = torch.arange(vocab_size, device=raw.device)
    if bool(((k == vocab_size) & (p >= 1)).all()):
        return ids.expand_as(raw), torch.ones_like(raw, dtype=torch.bool)
    bits = (raw + 0.0).view(torch.int32).long()  # the sum turns -0 into 0
    order = (bits ^ (bits >> 31 & 0x7FFFFFFF)) * vocab_size - ids
    whole_mass = scaled.exp().sum(1, keepdim=True, dtype=torch.float64)
    for count in int(k.where(k < vocab_size, min(FIRST_TRY, vocab_size)).max()), vocab_size:
        ranked = order.topk(count).indices
        within_k = ids[:count] < k
        weights = scaled.gather(1, ranked).exp().double() * within_k
        through = weights.cumsum(1)
        allowance = p * through[:, -1:].where(k < vocab_size, whole_mass)
        kept = within_k & ((through - weights < allowance) | (p >= 1) | (ids[:count] == 0))
        if not bool((kept[:, -1:] & (k > count) & (scaled.gather(1, ranked[:, -1:]) > -torch.inf)).any()):
            break
    return ranked, kept


def gumbel(seed: Tensor, pos: Tensor, ids: Tensor) -> Tensor:
    """From MurmurHash3 of four words. They are held in int64, whose products wrap as the hash needs."""
    state = torch.zeros_like(seed)
    for word in seed, seed >> 32, pos, ids:
        state = _rotated(state ^ _rotated(word * 0xCC9E2D51, 15) * 0x1B873593, 13) * 5 + 0xE6546B64
    state = (state ^ 16) & WORD
    state = (state ^ state >> 16) * 0x85EBCA6B & WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & WORD
    uniform = (((state ^ state >> 16).float() + 0.5) / 2**32).clamp(max=1 - 2**-24)
    return -(-(-uniform).log1p()).log()


def _rotated(word: Tensor, by: int) -> Tensor:
    word = word & WORD
    return word << by | word >> 32 - by
