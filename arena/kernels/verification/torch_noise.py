"""Counter-based noise, so that a request's result does not depend on its batch."""

import torch
from torch import Tensor

MASK = (1 << 32) - 1
Word = Tensor | int


def _philox(a: Word, b: Word, c: Word, d: Word, low: Word, high: Word) -> list[Tensor]:
    for round_ in range(10):
        first, second = a * 0xD2511F53, c * 0xCD9E8D57  # int64 wraps, and keeps all 64 bits
        a, b = ((second >> 32) ^ b ^ (low + round_ * 0x9E3779B9)) & MASK, second & MASK
        c, d = ((first >> 32) ^ d ^ (high + round_ * 0xBB67AE85)) & MASK, first & MASK
    return [torch.as_tensor(word) for word in (a, b, c, d)]


def uniforms(seeds: Tensor, positions: Tensor, count: int) -> Tensor:
    """[requests, count] in float64, strictly between 0 and 1."""
    seeds, positions, index = seeds[:, None], positions.long()[:, None], torch.arange(count, device=seeds.device)
    upper, lower, _, _ = _philox(index, positions >> 32 & MASK, positions & MASK, 0x766572, seeds, seeds >> 32)
    return ((upper << 20 | lower >> 12).double() + 0.5) * 2.0**-52


def watermark_gumbel(key: int, contexts: Tensor, width: int) -> Tensor:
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
