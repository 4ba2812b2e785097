"""vLLM's FlashAttention layer, with our kernel for decoding. Prefill stays with FlashAttention."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backends import flash_attn as stock

from arena import kernels
from arena.timing.clocks import EventClock, instruments_of, typical_us
from arena.vllm import choices

TRIED_BATCHES, TRIED_LENGTH, TRIED_PAGE = (1, 8, 64), 2048, 16
SCHEDULING_US = 3  # that FlashAttention spends in a trial, and in an engine once for all layers
TOLERATED = 1.02


class AttentionImpl(stock.FlashAttentionImpl):
    decode_queries: int  # the most new tokens of a request that is decoding
    slower: set[tuple[int, int]]  # the batch sizes and queries for which FlashAttention won its trial

    def adopt(self, layer: Any, decode_queries: int) -> None:
        """For an instance that stock has made. A CUDA graph keeps the addresses of these copies."""
        self._layer, self.decode_queries, self.slower = layer, decode_queries, set()
        self._float8 = self.kv_cache_dtype.startswith("fp8")
        self._sinks = None if self.sinks is None else torch.empty_like(self.sinks, dtype=torch.float32)
        self._kv_scales = torch.empty(2, dtype=torch.float32, device="cuda") if self._float8 else None
        self.process_weights_after_loading(layer.dtype)

    def process_weights_after_loading(self, act_dtype: torch.dtype) -> None:
        if self._sinks is not None:
            self._sinks.copy_(self.sinks.detach())
        if self._kv_scales is not None:
            self._kv_scales.copy_(torch.cat([self._layer._k_scale.view(1), self._layer._v_scale.view(1)]))

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: Any,
        output: Tensor,
        **fused: Any,
    ) -> Tensor:
        step = attn_metadata
        if step is None or any(scale is not None for scale in fused.values()) or not self._serves(step, kv_cache):
            return super().forward(layer, query, key, value, kv_cache, step, output, **fused)
        cache = kv_cache.view(torch.float8_e4m3fn) if self._float8 else kv_cache
        keys, values = cache.transpose(1, 2).split(self.head_size, dim=-1)
        tokens, requests = step.num_actual_tokens, len(step.seq_lens)
        q, out, starts = query[:tokens], output[:tokens], step.query_start_loc
        if step.max_query_len == 1 and tokens == requests:  # then the kernel need not look up where each one starts
            q, out, starts = q[:, None], out[:, None], None
        kernels.paged_attention(
            q,
            keys,
            values,
            step.block_table[:requests],
            step.seq_lens,
            self.scale * layer._q_scale_float if q.element_size() == 1 else self.scale,
            window=self.sliding_window[0] + 1 or None,
            sinks=self._sinks,
            kv_scales=self._kv_scales,
            soft_cap=self.logits_soft_cap or None,
            q_starts=starts,
            max_query_len=self._queries(step),
            out=out,
        )
        return output

    @property
    def shape(self) -> Hashable:
        """Layers that agree in this share their trials."""
        heads = self.num_heads, self.num_kv_heads, self.head_size
        return heads, self.sliding_window, self.logits_soft_cap, self.sinks is None, self.kv_cache_dtype

    def trials(self, most_requests: int) -> dict[tuple[int, int], bool]:
        """Times both kernels on made-up requests, and says where ours is the slower. This compiles ours, too."""
        batches = {_tried_batch(min(batch, most_requests)) for batch in TRIED_BATCHES}
        all_queries = {1, min(self.decode_queries, choices.MOST_QUERIES)}
        return {(batch, queries): self._is_slower(batch, queries) for batch in batches for queries in all_queries}

    def _is_slower(self, batch: int, queries: int) -> bool:
        layer, pages = self._layer, batch * TRIED_LENGTH // TRIED_PAGE
        stored = torch.float8_e4m3fn if self._float8 else layer.dtype
        with torch.device("cuda"):
            cache = torch.zeros(pages, TRIED_PAGE, self.num_kv_heads, 2 * self.head_size, dtype=stored).transpose(1, 2)
            output = torch.zeros(batch * queries, self.num_heads, self.head_size, dtype=layer.dtype)
            step = stock.FlashAttentionMetadata(
                num_actual_tokens=batch * queries,
                max_query_len=queries,
                query_start_loc=torch.arange(batch + 1, dtype=torch.int32) * queries,
                max_seq_len=TRIED_LENGTH,
                seq_lens=torch.full((batch,), TRIED_LENGTH, dtype=torch.int32),
                block_table=torch.arange(pages, dtype=torch.int32).view(batch, -1),
                slot_mapping=None,
            )
        query = torch.zeros_like(output, dtype=stored if layer.query_quant else layer.dtype)
        arguments, gpu = (layer, query, query, query, cache, step, output), instruments_of(str(output.device))
        assert gpu
        forwards = self.forward, super().forward
        ours_us, stock_us = (typical_us(EventClock(gpu, 2000), partial(each, *arguments), 8) for each in forwards)
        return ours_us > TOLERATED * (stock_us - SCHEDULING_US)

    def _serves(self, step: Any, kv_cache: Tensor) -> bool:
        if not choices.attends(step, self.decode_queries) or kv_cache.shape[2] % 16:
            return False
        return (_tried_batch(len(step.seq_lens)), self._queries(step)) not in self.slower

    def _queries(self, step: Any) -> int:
        """Only two values, so that no step has to wait for the compiler."""
        return 1 if step.max_query_len == 1 else min(self.decode_queries, choices.MOST_QUERIES)


def _tried_batch(requests: int) -> int:
    return next((batch for batch in TRIED_BATCHES if requests <= 3 * batch), TRIED_BATCHES[-1])
