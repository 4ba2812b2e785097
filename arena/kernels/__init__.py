"""The house kernels: one function for each problem, with the problem's signature. docs/library.md is the manual.

Each runs the best form that the device allows. Under torch.compile it becomes an operator; otherwise it skips
torch's dispatcher, which would add half to the cost of a call.
"""

from typing import Any

import torch
from torch import Tensor
from torch._C import _len_torch_dispatch_stack
from torch.compiler import is_dynamo_compiling

from .operators import FORMS
from .require import signed

__all__ = [
    "fused_mm_sampling",
    "gqa_paged_decode",
    "paged_attention",
    "rejection_sampling",
    "sample_from_logits",
    "top_k_per_row_decode",
    "top_k_sampling",
    "top_k_top_p_sampling",
    "top_p_sampling",
]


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
) -> Any:
    """Each row's token under its own settings. With `num_logprobs`: tokens, logprob_ids, logprobs and ranks."""
    arguments = logits, temperature, min_p, top_k, top_p, seed, pos, allowed, num_logprobs
    if not _traced(logits):
        return FORMS["sample_from_logits"](*arguments)
    outputs = torch.ops.arena.sample_from_logits(*arguments)
    return outputs[0] if num_logprobs is None else tuple(outputs)


def top_k_sampling(probs: Tensor, top_k: Tensor) -> Tensor:
    """Draws a token from each row's `top_k` most probable."""
    run = torch.ops.arena.top_k_sampling if _traced(probs) else FORMS["top_k_sampling"]
    return run(probs, top_k)


def top_p_sampling(probs: Tensor, top_p: Tensor) -> Tensor:
    """Draws a token from each row's nucleus of mass `top_p`."""
    run = torch.ops.arena.top_p_sampling if _traced(probs) else FORMS["top_p_sampling"]
    return run(probs, top_p)


def top_k_top_p_sampling(probs: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    """Draws a token from the nucleus of each row's `top_k` most probable."""
    run = torch.ops.arena.top_k_top_p_sampling if _traced(probs) else FORMS["top_k_top_p_sampling"]
    return run(probs, top_k, top_p)


def top_k_per_row_decode(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    """The columns of each row's `top_k` largest values, in any order, padded with -1."""
    run = torch.ops.arena.top_k_per_row_decode if _traced(logits) else FORMS["top_k_per_row_decode"]
    return run(logits, seq_lens, next_n, top_k)


def gqa_paged_decode(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float | Tensor
) -> tuple[Tensor, Tensor]:
    """Decode attention over pages of one token. Returns the output, and the log-sum-exp in base 2."""
    tensors = q, k_cache, v_cache, kv_indptr, kv_indices
    if _traced(q):
        return torch.ops.arena.gqa_paged_decode(*tensors, *_number_and_tensor(sm_scale))
    return FORMS["gqa_paged_decode"](*tensors, sm_scale)


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    seq_lens: Tensor,
    sm_scale: float | Tensor,
    window: int | None = None,
    sinks: Tensor | None = None,
    kv_scales: Tensor | None = None,
) -> Tensor:
    """Causal attention of each request's new tokens, over a cache as vLLM keeps it."""
    tensors, options = (q, k_cache, v_cache, block_table, seq_lens), (window, sinks, kv_scales)
    if _traced(q):
        return torch.ops.arena.paged_attention(*tensors, *options, *_number_and_tensor(sm_scale))
    return FORMS["paged_attention"](*tensors, sm_scale, *options)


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
    """Draws from softmax(hidden_states @ weights.T / temperature). In a CUDA graph, keep `seed` on the device."""
    leading = weights, hidden_states, num_samples, temperature
    if not _traced(weights):
        return FORMS["fused_mm_sampling"](*leading, seed, greedy_sampling, tp, return_logits)
    rank, ranks = (0, 0) if tp is None else (tp.rank, tp.size)
    samples, logits = torch.ops.arena.fused_mm_sampling(
        *leading, *_number_and_tensor(seed), greedy_sampling, rank, ranks, return_logits
    )
    return (samples, logits) if return_logits else samples


def rejection_sampling(
    target_logits: Tensor,
    draft_logits: Tensor | None,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    synthetic_conditional_rates: Tensor | None = None,
    use_fp64: bool = False,
    use_block_verification: bool = False,
    contexts: Tensor | None = None,
    watermarking: Tensor | None = None,
    watermarking_skip_mask: Tensor | None = None,
    watermark_key: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Verifies speculative drafts. Returns each request's tokens, and how many of them count."""
    rows = target_logits, draft_logits, draft_sampled, cu_num_logits, pos
    slots = idx_mapping, expanded_idx_mapping, expanded_local_pos, temperature, seed
    rules = num_speculative_steps, synthetic_conditional_rates, use_fp64, use_block_verification
    watermark = contexts, watermarking, watermarking_skip_mask
    if _traced(target_logits):
        key = None if watermark_key is None else signed(watermark_key)
        return torch.ops.arena.rejection_sampling(*rows, *slots, *rules, *watermark, key)
    return FORMS["rejection_sampling"](*rows, *slots, *rules, *watermark, watermark_key)


def _traced(first: Any) -> bool:
    if is_dynamo_compiling() or _len_torch_dispatch_stack():
        return True
    plain = type(first) is Tensor or type(first) is torch.nn.Parameter
    return first.is_meta if plain else isinstance(first, Tensor)


def _number_and_tensor(scalar: float | Tensor) -> tuple[float, Tensor | None]:
    return (0, scalar) if isinstance(scalar, Tensor) else (scalar, None)
