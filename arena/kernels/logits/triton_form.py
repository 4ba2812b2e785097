"""Sampling from logits in one Triton launch, with a program for each row."""

import torch
import triton
from torch import Tensor

from .arguments import Sampled, check, empty_logprobs, with_dense_rows
from .triton_kernels import sample


def sample_from_logits(
    logits: Tensor,
    temperature: Tensor,
    min_p: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    seed: Tensor,
    pos: Tensor,
    allowed: Tensor | None = None,
    num_logprobs: int | None = None,
) -> Sampled:
    settings = temperature, min_p, top_k, top_p, seed, pos
    check(logits, settings, allowed, num_logprobs)
    logits, allowed = with_dense_rows(logits), None if allowed is None else with_dense_rows(allowed)
    batch_size, vocab_size = logits.shape
    tokens = seed.new_empty(batch_size)
    logprobs = None if num_logprobs is None else empty_logprobs(logits, num_logprobs)
    with torch.cuda.device_of(logits):
        sample[(batch_size,)](
            logits,
            logits.stride(0),
            vocab_size,
            *map(Tensor.contiguous, settings),
            allowed,
            0 if allowed is None else allowed.stride(0),
            tokens,
            num_logprobs or 0,
            *(logprobs or [None] * 3),
            BLOCK=4096 if logits.is_cuda else triton.next_power_of_2(min(vocab_size, 1 << 17)),
            num_warps=16,
        )
    return tokens if logprobs is None else (tokens, *logprobs)
