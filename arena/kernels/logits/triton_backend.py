"""Sampling from logits in one Triton launch, with a program for each row."""

from typing import Any

import triton

from ..require import dense_rows
from .arguments import empty_logprobs, settings_of_rows
from .triton_kernels import sample


def execute(call: Any) -> Any:
    logits, allowed = dense_rows(call.logits), None if call.allowed is None else dense_rows(call.allowed)
    (batch_size, vocab_size), num_logprobs = logits.shape, call.num_logprobs
    tokens = call.pos.new_empty(batch_size)
    logprobs = None if num_logprobs is None else empty_logprobs(logits, num_logprobs)
    rows = logits, logits.stride(0), vocab_size, *settings_of_rows(call), call.pos.contiguous()
    mask = allowed, 0 if allowed is None else allowed.stride(0)
    block = 4096 if logits.is_cuda else triton.next_power_of_2(min(vocab_size, 1 << 17))
    sample[(batch_size,)](*rows, *mask, tokens, int(num_logprobs or 0), *(logprobs or [None] * 3), block, num_warps=16)
    return tokens if logprobs is None else (tokens, *logprobs)
