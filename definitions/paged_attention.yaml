summary: Attention of 1 to 8 new tokens for each request, over a paged cache as vLLM keeps it.
description: |
  Key j of request b is k_cache[block_table[b, j // page_size], j % page_size], times kv_scales[0] if the cache is
  float8; values likewise, with kv_scales[1]. L = seq_lens[b] counts the new tokens too, and is 0 or at least num_new.
  Query i stands at position e = L - num_new + i, and sees the keys with e - window < j <= e. Head h uses cache head
  g = h // (num_qo_heads / num_kv_heads):

      s[j]            = sm_scale * dot(q[b, i, h], key[j, g])
      output[b, i, h] = sum(exp(s[j]) * value[j, g]) / (sum(exp(s[j])) + exp(sinks[h]))

  L = 0 gives zeros. Table entries and cache slots that no query sees, past L or before the window, may hold anything,
  NaN included, and the table may be far wider than is needed. The caches have a last stride of 1 and any others: vLLM passes the two halves of one tensor
  [num_pages, page_size, num_kv_heads, 2 * head_dim]. `kv_scales` is given just when they are float8.

  With `soft_cap` = c, s[j] becomes c * tanh(s[j] / c). The sinks are not capped. With `q_starts`, request b owns the
  rows q_starts[b] to q_starts[b + 1] - 1 of `q`, so each has its own num_new, from 0 to 8. Rows from
  q_starts[batch_size] on are padding, and their output is free. head_dim is a multiple of 16 from 32 to 256.

  Pages hold 16, 32, 64 or 128 tokens. A cache head serves 1 to 16 query heads, not always a power of two.
  `output` may be off by 0.02 * (|expected| + the head's root mean square).
values: |
  Queries, keys and values are standard normal, and pages are a random permutation of one cache tensor
  in vLLM's layout. Request i, from 1, has 2 * mean_length * i // (batch_size + 1) tokens, unless
  `shares` divides them otherwise.
axes:
  batch_size: null
  mean_length: null
  num_pages: null
  max_pages: null
  page_size: 64
  num_new: 1
  num_qo_heads: 32
  num_kv_heads: 8
  num_tokens: null
  group: null
  head_dim: 128
inputs:
  q: bfloat16|float16[batch_size, num_new, num_qo_heads, head_dim] or [num_tokens, num_qo_heads, head_dim] with q_starts
  k_cache: bfloat16|float16|float8_e4m3fn[num_pages, page_size, num_kv_heads, head_dim]
  v_cache: bfloat16|float16|float8_e4m3fn[num_pages, page_size, num_kv_heads, head_dim]
  block_table: known int32[batch_size, max_pages]
  seq_lens: known int32[batch_size]
  sm_scale: float
  window: optional int
  sinks: optional float32[num_qo_heads]
  kv_scales: optional float32[2]
  soft_cap: optional float
  q_starts: optional known int32[batch_size + 1]
outputs:
  output: q.dtype[batch_size, num_new, num_qo_heads, head_dim] or [num_tokens, num_qo_heads, head_dim] with q_starts

timed:
  b1-l2048-h32-kv8-ps64: {batch_size: 1, mean_length: 2048, num_pages: 34, max_pages: 32}
  b1-l65536-h32-kv4-ps64: {batch_size: 1, mean_length: 65536, num_pages: 1026, max_pages: 1024, num_kv_heads: 4}
  b8-l4096-h32-kv8-ps64: {batch_size: 8, mean_length: 4096, num_pages: 518, max_pages: 114}
  b48-l1024-h32-kv4-ps16: {batch_size: 48, mean_length: 1024, page_size: 16, num_pages: 3095, max_pages: 126, num_kv_heads: 4}
  b128-l2048-h32-kv8-ps64: {batch_size: 128, mean_length: 2048, num_pages: 4160, max_pages: 64}
  b32-l4096-h8-kv1-ps64: {batch_size: 32, mean_length: 4096, num_pages: 2066, max_pages: 125, num_qo_heads: 8, num_kv_heads: 1}
  b16-l2048-h32-kv8-ps64-q4: {batch_size: 16, mean_length: 2048, num_pages: 522, max_pages: 61, num_new: 4}
  b32-l4096-h32-kv8-ps64-fp8: {batch_size: 32, mean_length: 4096, num_pages: 2066, max_pages: 125, float8: true}
  b32-l8192-h32-kv8-ps64-window1024: {batch_size: 32, mean_length: 8192, num_pages: 4114, max_pages: 249, windowed: true, window: 1024}
check:
  empty-between: {batch_size: 4, mean_length: 30, page_size: 16, num_pages: 10, max_pages: 7, shares: [5, 0, 37, 0], num_qo_heads: 8, num_kv_heads: 2}
  past-the-end: {batch_size: 3, mean_length: 70, page_size: 32, num_pages: 11, max_pages: 9, values: unused-nan, num_qo_heads: 8, num_kv_heads: 2}
  window: {batch_size: 3, mean_length: 150, page_size: 16, num_pages: 32, max_pages: 15, values: edges, windowed: true, window: 100, num_qo_heads: 8, num_kv_heads: 2}
  window-of-one: {batch_size: 2, mean_length: 40, page_size: 16, num_pages: 8, max_pages: 4, num_new: 2, windowed: true, window: 1, num_qo_heads: 8, num_kv_heads: 2}
  drafts: {batch_size: 3, mean_length: 65, num_pages: 6, max_pages: 2, num_new: 4, shares: [1, 15, 30], values: edges, num_qo_heads: 8, num_kv_heads: 2}
  drafts-in-a-window: {batch_size: 2, mean_length: 200, page_size: 128, num_pages: 7, max_pages: 3, num_new: 8, values: edges, windowed: true, window: 64, num_qo_heads: 16, num_kv_heads: 1}
  sinks: {batch_size: 3, mean_length: 60, page_size: 16, num_pages: 15, max_pages: 11, num_new: 2, shares: [1, 0, 9], with_sinks: true, num_qo_heads: 8, num_kv_heads: 2}
  sinks-when-split: {batch_size: 1, mean_length: 1500, num_pages: 26, max_pages: 24, with_sinks: true, num_qo_heads: 4, num_kv_heads: 1}
  sinks-and-low-scores: {batch_size: 2, mean_length: 90, num_pages: 5, max_pages: 2, with_sinks: true, values: low-scores, num_qo_heads: 8, num_kv_heads: 2}
  float8: {batch_size: 3, mean_length: 100, page_size: 32, num_pages: 13, max_pages: 5, float8: true, values: unused-nan, num_qo_heads: 8, num_kv_heads: 2}
  float8-with-everything: {batch_size: 2, mean_length: 150, page_size: 16, num_pages: 22, max_pages: 13, num_new: 3, float8: true, with_sinks: true, values: edges, windowed: true, window: 70, num_qo_heads: 8, num_kv_heads: 2}
  group-of-3: {batch_size: 2, mean_length: 80, num_pages: 5, max_pages: 2, num_new: 3, num_qo_heads: 24}
  group-of-7: {batch_size: 2, mean_length: 80, page_size: 16, num_pages: 13, max_pages: 7, num_qo_heads: 28, num_kv_heads: 4}
  group-of-5: {batch_size: 2, mean_length: 80, page_size: 32, num_pages: 8, max_pages: 4, num_new: 2, num_qo_heads: 40}
  group-of-1: {batch_size: 2, mean_length: 80, num_pages: 5, max_pages: 2, num_qo_heads: 3, num_kv_heads: 3}
  spikes: {batch_size: 2, mean_length: 400, num_pages: 16, max_pages: 9, values: spikes, sm_scale: 0.3, num_qo_heads: 8, num_kv_heads: 2}
  other-strides: {batch_size: 2, mean_length: 100, page_size: 16, num_pages: 16, max_pages: 9, layout: heads-first, num_qo_heads: 8, num_kv_heads: 2}
  high-page-ids: {batch_size: 2, mean_length: 300, page_size: 128, num_pages: 8300, max_pages: 4, last_pages: true}
drawn:
  drawn:
    batch_size: 1..128
    mean_length: {any: [1..65536, 100..8192]}
    page_size: {any: [16, 32, 64, 128]}
    num_new: {any: [1, 1, 2..8]}
    num_kv_heads: {any: [1, 2, 4, 8]}
    group: 1..16
    num_qo_heads: num_kv_heads * group
    num_pages: ceil(batch_size * (mean_length + 8) / page_size) + batch_size
    max_pages: num_pages + 3
    windowed: {any: [false, true]}
    with_sinks: {any: [false, true]}
    float8: {any: [false, false, true]}
    layout: {any: [vllm, vllm, separate, heads-first]}
    work: 24 * batch_size * mean_length * num_new * num_qo_heads + 1024 * num_pages * page_size * num_kv_heads
    varying:
      shares: {any: [[1], [1..1000, &share {any: [0, 1..10, 1..1000]}, *share], [1..9, *share, *share, *share, *share, *share, *share]]}
      window: 1..8192
      sm_scale: {any: [0.08838834764831845, 0.01..0.3]}
      values: {any: [normal, unused-nan, edges, edges, spikes, wide-scores, low-scores]}
extra:
  float16: {batch_size: 3, mean_length: 500, num_pages: 28, max_pages: 12, dtype: float16, values: spikes, num_qo_heads: 8, num_kv_heads: 2}
  float16-float8-drafts: {batch_size: 2, mean_length: 300, num_pages: 13, max_pages: 7, num_new: 7, dtype: float16, float8: true, num_qo_heads: 8, num_kv_heads: 1}
  soft-cap: {batch_size: 3, mean_length: 200, page_size: 16, num_pages: 42, max_pages: 19, soft_cap: 5.0, sm_scale: 0.4, with_sinks: true, num_qo_heads: 8, num_kv_heads: 2}
  soft-cap-d256: {batch_size: 2, mean_length: 900, num_pages: 32, max_pages: 19, num_new: 2, soft_cap: 50.0, values: wide-scores, head_dim: 256, num_qo_heads: 8, num_kv_heads: 4}
  ragged: {batch_size: 6, mean_length: 100, page_size: 16, num_pages: 46, max_pages: 11, new_tokens: [1, 4, 0, 8, 2], values: edges, num_qo_heads: 8, num_kv_heads: 2}
  ragged-with-everything: {batch_size: 9, mean_length: 700, page_size: 32, num_pages: 210, max_pages: 72, new_tokens: [3, 1, 5], shares: [5, 0, 9, 1], float8: true, with_sinks: true, soft_cap: 30.0, windowed: true, window: 600, values: edges, num_qo_heads: 14, num_kv_heads: 2}
  d32: {batch_size: 3, mean_length: 300, num_pages: 19, max_pages: 8, head_dim: 32, values: unused-nan, num_qo_heads: 8, num_kv_heads: 2}
  d80: {batch_size: 3, mean_length: 300, num_pages: 19, max_pages: 8, head_dim: 80, values: unused-nan, num_qo_heads: 4, num_kv_heads: 4}
  d96-float8-drafts: {batch_size: 2, mean_length: 400, num_pages: 16, max_pages: 9, num_new: 6, head_dim: 96, float8: true, values: edges, num_qo_heads: 16, num_kv_heads: 2}
  d208-drafts: {batch_size: 2, mean_length: 400, num_pages: 16, max_pages: 9, num_new: 3, head_dim: 208, values: edges, layout: separate, num_qo_heads: 8, num_kv_heads: 2}
  d64: {batch_size: 5, mean_length: 700, page_size: 16, num_pages: 223, max_pages: 73, num_new: 2, num_qo_heads: 64, head_dim: 64, with_sinks: true, windowed: true, window: 128}
  d64-float8: {batch_size: 3, mean_length: 900, num_pages: 47, max_pages: 22, head_dim: 64, float8: true, values: unused-nan}
  d256: {batch_size: 4, mean_length: 1500, num_pages: 98, max_pages: 38, num_qo_heads: 8, num_kv_heads: 4, head_dim: 256}
  d256-float8-drafts: {batch_size: 2, mean_length: 3000, page_size: 32, num_pages: 190, max_pages: 125, num_new: 5, num_qo_heads: 16, num_kv_heads: 2, head_dim: 256, float8: true, values: edges}
  padded-table: {batch_size: 8, mean_length: 1024, num_pages: 134, max_pages: 16384, values: unused-nan}
  all-empty: {batch_size: 2, mean_length: 0, num_pages: 2, max_pages: 1, with_sinks: true}
  many-short: {batch_size: 1500, mean_length: 9, page_size: 16, num_pages: 1202, max_pages: 2, shares: [1, 0, 0, 5, 2], num_qo_heads: 8, num_kv_heads: 2}
  one-long: {batch_size: 20, mean_length: 2000, num_pages: 637, max_pages: 597, num_new: 8, shares: [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 400], num_qo_heads: 16, num_kv_heads: 1, with_sinks: true}
