"""The problems as operators in `torch.ops.arena`, each with a fake kernel, for torch.compile and torch.export.

An operator's argument has one type. So a scalar that may live on the device has two arguments, and so has `tp`.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .dispatch import best_form
from .logits.arguments import empty_logprobs

PACKAGES = {
    "sample_from_logits": "logits",
    "top_k_sampling": "sampling",
    "top_p_sampling": "sampling",
    "top_k_top_p_sampling": "sampling",
    "top_k_per_row_decode": "select",
    "gqa_paged_decode": "attention",
    "paged_attention": "attention",
    "fused_mm_sampling": "projection",
    "rejection_sampling": "verification",
}
FORMS = {problem: best_form(package, problem) for problem, package in PACKAGES.items()}

_library = torch.library.Library("arena", "DEF")


def _define(
    name: str, schema: str, fake: Callable[..., Any], real: Callable[..., Any] | None = None, draws: bool = False
) -> None:
    _library.define(name + schema, tags=[torch.Tag.nondeterministic_seeded] if draws else [])
    _library.impl(name, real or FORMS[name], "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # no output has a gradient
    torch.library.register_fake(f"arena::{name}", fake, lib=_library)


def _fake_samples(probs: Tensor, *_: Tensor) -> Tensor:
    return probs.new_empty(probs.shape[:1], dtype=torch.int64)


def _fake_tokens(logits: Tensor, *rest: Any) -> list[Tensor]:
    num_logprobs = rest[-1]
    return [_fake_samples(logits), *(() if num_logprobs is None else empty_logprobs(logits, num_logprobs))]


def _tokens(*arguments: Any) -> list[Tensor]:
    returned = FORMS["sample_from_logits"](*arguments)
    return [returned] if isinstance(returned, Tensor) else list(returned)


def _fake_indices(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    return logits.new_empty(logits.shape[0], top_k, dtype=torch.int32)


def _fake_attention(q: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), q.new_empty(q.shape[:2], dtype=torch.float32)


def _attention(*arguments: Any) -> tuple[Tensor, Tensor]:
    *tensors, scale, device_scale = arguments
    return FORMS["gqa_paged_decode"](*tensors, scale if device_scale is None else device_scale)


def _paged_attention(*arguments: Any) -> Tensor:
    *tensors, window, sinks, kv_scales, scale, device_scale = arguments
    return FORMS["paged_attention"](*tensors, scale if device_scale is None else device_scale, window, sinks, kv_scales)


def _fake_projection(weights: Tensor, states: Tensor, num_samples: int, *rest: Any) -> tuple[Tensor, Tensor]:
    batch_size, return_logits = states.shape[0], rest[-1]
    logits = states.new_empty(batch_size, weights.shape[0] if return_logits else 0, dtype=torch.float32)
    return states.new_empty(batch_size, num_samples, dtype=torch.int64), logits


def _projection(weights: Tensor, states: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    num_samples, temperature, seed, device_seed, greedy, rank, ranks, return_logits = rest
    seed = seed if device_seed is None else device_seed
    tp = SimpleNamespace(rank=rank, size=ranks) if ranks else None
    returned = FORMS["fused_mm_sampling"](weights, states, num_samples, temperature, seed, greedy, tp, return_logits)
    return returned if return_logits else (returned, states.new_empty(len(states), 0, dtype=torch.float32))


def _fake_verification(target_logits: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    idx_mapping, num_speculative_steps = rest[4], rest[9]
    sampled = target_logits.new_empty(idx_mapping.shape[0], num_speculative_steps + 1, dtype=torch.int64)
    return sampled, target_logits.new_empty(idx_mapping.shape[0], dtype=torch.int32)


def _verification(*arguments: Any) -> tuple[Tensor, Tensor]:
    *others, signed_key = arguments
    return FORMS["rejection_sampling"](*others, None if signed_key is None else signed_key % (1 << 64))


_define("top_k_sampling", "(Tensor probs, Tensor top_k) -> Tensor", _fake_samples, draws=True)
_define("top_p_sampling", "(Tensor probs, Tensor top_p) -> Tensor", _fake_samples, draws=True)
_define("top_k_top_p_sampling", "(Tensor probs, Tensor top_k, Tensor top_p) -> Tensor", _fake_samples, draws=True)
_define(
    "top_k_per_row_decode", "(Tensor logits, Tensor seq_lens, SymInt next_n, SymInt top_k) -> Tensor", _fake_indices
)
_define(
    "gqa_paged_decode",
    "(Tensor q, Tensor k_cache, Tensor v_cache, Tensor kv_indptr, Tensor kv_indices, float sm_scale,"
    " Tensor? device_scale) -> (Tensor, Tensor)",
    _fake_attention,
    _attention,
)
_define(
    "fused_mm_sampling",
    "(Tensor weights, Tensor hidden_states, SymInt num_samples, Tensor temperature, SymInt seed, Tensor? device_seed,"
    " bool greedy_sampling, int rank, int ranks, bool return_logits) -> (Tensor, Tensor)",
    _fake_projection,
    _projection,
)
_define(
    "rejection_sampling",
    "(Tensor target_logits, Tensor? draft_logits, Tensor draft_sampled, Tensor cu_num_logits, Tensor pos,"
    " Tensor idx_mapping, Tensor expanded_idx_mapping, Tensor expanded_local_pos, Tensor temperature, Tensor seed,"
    " SymInt num_speculative_steps, Tensor? synthetic_conditional_rates, bool use_fp64, bool use_block_verification,"
    " Tensor? contexts, Tensor? watermarking, Tensor? watermarking_skip_mask, int? watermark_key) -> (Tensor, Tensor)",
    _fake_verification,
    _verification,
)
_define(
    "sample_from_logits",
    "(Tensor logits, Tensor temperature, Tensor min_p, Tensor top_k, Tensor top_p, Tensor seed, Tensor pos,"
    " Tensor? allowed, SymInt? num_logprobs) -> Tensor[]",
    _fake_tokens,
    _tokens,
)
_define(
    "paged_attention",
    "(Tensor q, Tensor k_cache, Tensor v_cache, Tensor block_table, Tensor seq_lens, SymInt? window, Tensor? sinks,"
    " Tensor? kv_scales, float sm_scale, Tensor? device_scale) -> Tensor",
    lambda q, *_: q.new_empty(q.shape),
    _paged_attention,
)
