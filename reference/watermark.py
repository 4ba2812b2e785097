"""The keyed noise of a watermarked draw. Words are unsigned 32-bit numbers, held in wider integers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

WORD = 0xFFFFFFFF


def philox(counter: Sequence[Any], key: Sequence[int]) -> list[Any]:
    """Philox4x32-10, on Python integers or int64 tensors."""
    (c0, c1, c2, c3), (k0, k1) = counter, key
    for _ in range(10):
        left, right = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = (word & WORD for word in (right >> 32 ^ c1 ^ k0, right, left >> 32 ^ c3 ^ k1, left))
        k0, k1 = k0 + 0x9E3779B9 & WORD, k1 + 0xBB67AE85 & WORD
    return [c0, c1, c2, c3]


def mantissas(key: int, context: Sequence[int], vocab_size: int, device: torch.device) -> Tensor:
    """24 bits for each token."""
    low, high = key & WORD, key >> 32
    state = [0x574D4358, len(context), 0, 0]
    for offset in range(0, len(context), 4):
        words = [context[offset + j] & WORD if offset + j < len(context) else WORD - j for j in range(4)]
        state = philox([old ^ new for old, new in zip(state, words, strict=True)], (low ^ offset, high))
    quads = torch.arange(-(-vocab_size // 4), device=device)
    return torch.stack(philox([quads, *state[:3]], (low ^ state[3], high ^ 0x574D544B)), 1).flatten()[:vocab_size] >> 8


def gumbel(key: int, context: Sequence[int], vocab_size: int, device: torch.device) -> Tensor:
    above = (mantissas(key, context, vocab_size, device) + 1).float() * 2.0**-24
    return -(-above.nextafter(torch.zeros_like(above)).double().log()).log()
