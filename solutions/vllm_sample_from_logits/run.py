from typing import Any

import torch
from torch import Tensor
from vllm.v1.sample.ops.topk_topp_triton import apply_top_k_top_p_triton
from vllm.v1.worker.gpu.sample.gumbel import apply_temperature, gumbel_sample
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.sample.min_p import apply_min_p

from arena.adapters.tuning import Run


def make_run(
    logits: Tensor, temperature: Tensor, min_p: Tensor, top_k: Tensor, top_p: Tensor, *_: Any, **more: Any
) -> Run:
    rows = more.get("slots", torch.arange(len(logits), dtype=torch.int32, device=top_k.device))
    vocab_size = logits.shape[1]
    k = top_k.where(top_k > 0, vocab_size).clamp(max=vocab_size)[rows]
    p = top_p.clamp(1e-9, 1)[rows]  # vLLM refuses a request with p = 0, and its kernel would keep no token
    needs = [((temperature != 0) & (temperature != 1))[rows], min_p[rows] > 0, k < vocab_size, p < 1]
    scales, by_min_p, by_k, by_p = torch.stack(needs).any(1).tolist()

    def run(logits: Tensor, *settings: Tensor, **options: Any) -> Any:
        allowed, num_logprobs = options.get("allowed"), options.get("num_logprobs")
        scores = raw = logits if allowed is None else _masked(logits, allowed)
        if scales or by_min_p or by_k or by_p:
            scores = raw.to(torch.float32, copy=True)
        if scales:
            apply_temperature(scores, rows, temperature)
        if by_min_p:
            apply_min_p(scores, rows, min_p)
        if (by_k or by_p) and vocab_size > 1:
            filters = k if by_k else None, p if by_p else None
            scores = apply_top_k_top_p_triton(scores, *filters)
        tokens = gumbel_sample(scores, rows, temperature, *settings[4:], apply_temperature=False, is_drafting=False)
        if num_logprobs is None:
            return tokens
        found = compute_topk_scores(raw, num_logprobs, tokens)
        return tokens, found.logprob_token_ids, found.logprobs, found.selected_token_ranks

    return run


def _masked(logits: Tensor, allowed: Tensor) -> Tensor:
    ids = torch.arange(logits.shape[1], dtype=torch.int32, device=logits.device)
    return logits.masked_fill((allowed[:, ids // 32] >> ids % 32) & 1 == 0, -torch.inf)
