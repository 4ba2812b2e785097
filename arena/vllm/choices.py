"""What our kernels serve, and what is left to stock. It reads vLLM's objects but imports none, so it runs anywhere.

Each `why_not_...` gives the reason for leaving something to stock, or nothing.
"""

import os
from collections.abc import Mapping
from typing import Any

import torch

TESTED = "0.36"
PARTS = "sampler", "verifier", "attention"
VARIABLE = "ARENA_VLLM_PARTS"
MOST_QUERIES = 8  # new tokens of a request; more is prefill
MOST_DRAFTS = 31
LM_HEAD = "its fused kernel would change seeded tokens"


def require_tested(version: str) -> None:
    if version.split(".")[:2] != TESTED.split("."):
        raise RuntimeError(
            f"arena.vllm.Worker is tested with vLLM {TESTED}, and this is {version}."
            f" Install `vllm=={TESTED}.*`, or leave out --worker-cls"
        )


def wanted_parts() -> set[str]:
    named = set(os.environ.get(VARIABLE, ",".join(PARTS)).lower().replace(",", " ").split())
    if unknown := named - set(PARTS):
        raise ValueError(f"{VARIABLE} names {min(unknown)!r}, but the parts are {', '.join(PARTS)}")
    return named


def why_not_here(capability: tuple[int, int] | None, tensor_parallel_size: int) -> str:
    return _first(
        {
            "our kernels are measured only on Hopper GPUs": capability != (9, 0),
            "tensor parallelism is not tested": tensor_parallel_size > 1,
        }
    )


def why_not_sampler(sampler: Any, stock: Any) -> str:
    if sampler.__class__ is not stock:
        return f"the engine uses {type(sampler).__name__}" if sampler else "this worker does not sample"
    return _first(
        {
            "the engine draws its noise in float64": sampler.use_fp64_gumbel,
            "the engine returns sampling masks": sampler.return_sampling_mask,
        }
    )


def why_not_verifier(verifier: Any, stock: Any, draft_logits: Any) -> str:
    if verifier.__class__ is not stock:
        return f"the engine uses {type(verifier).__name__}" if verifier else "there is no speculative decoding"
    return _first(
        {
            "the engine adds a watermark": verifier.watermark_key is not None,
            "the engine verifies by FLy": verifier.fly_window_size,
            "the engine draws its noise in float64": verifier.sampler.use_fp64_gumbel,
            "the engine replays traces": verifier.sampler.trace_replay_state is not None,
            "the draft's logits are sharded": draft_logits is not None and draft_logits.row_mapping is not None,
            f"there are over {MOST_DRAFTS} drafts": verifier.num_speculative_steps > MOST_DRAFTS,
        }
    )


def why_not_layer(layer: Any, stock: Any) -> str:
    impl = layer.impl
    if impl.__class__ is not stock:
        return f"it uses {type(impl).__name__}"
    scales = layer._q_scale, layer._k_scale, layer._v_scale
    return _first(
        {
            "it is not a decoder's self-attention": impl.attn_type != "decoder",
            "it has ALiBi slopes": impl.alibi_slopes is not None,
            "its context is split across GPUs": impl.dcp_world_size > 1,
            "the engine asks for batch invariance": impl.batch_invariant_enabled,
            f"its heads have {impl.head_size} dimensions": impl.head_size % 16 or impl.head_size > 256,
            "its keys and values differ in width": layer.head_size_v != impl.head_size,
            f"it computes in {layer.dtype}": layer.dtype not in (torch.bfloat16, torch.float16),
            f"its cache is {impl.kv_cache_dtype}": impl.kv_cache_dtype not in _caches_for(layer.dtype),
            "each head has a scale of its own": any(scale.numel() > 1 for scale in scales),
        }
    )


def _caches_for(dtype: torch.dtype) -> tuple[str, ...]:
    return "auto", "fp8", "fp8_e4m3", str(dtype).removeprefix("torch.")


def samples(wants_logprobs: bool, logprobs_mode: str) -> bool:
    """In this step. Processed log-probabilities need the filtered rows, which our kernel never writes."""
    return not (wants_logprobs and logprobs_mode.startswith("processed"))


def verifies(temperatures: Any, has_seed: Any) -> bool:
    """In this step. Our verifier has noise of its own, and a seeded request must keep stock's tokens."""
    return not (has_seed & (temperatures != 0)).any()


def attends(step: Any, decode_queries: int) -> bool:
    """Whether a step's metadata is that of plain decoding. In a CUDA graph, `max_query_len` holds for every replay."""
    plain = step.causal is True and step.mm_prefix_query_range_tensor is None and step.rswa_prefix_lens is None
    return plain and step.max_query_len <= min(decode_queries, MOST_QUERIES)


def summary(reasons: Mapping[str, str]) -> str:
    """One line, from the reason that each part was left to stock for."""
    replaced = [part for part, reason in reasons.items() if not reason]
    left = [f"{part} ({reason})" for part, reason in reasons.items() if reason]
    return f"Kernel arena replaced: {', '.join(replaced) or 'nothing'}. Left to stock: {'; '.join(left)}."


def _first(conditions: Mapping[str, object]) -> str:
    return next((reason for reason, holds in conditions.items() if holds), "")
