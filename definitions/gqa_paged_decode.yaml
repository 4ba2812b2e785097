summary: Grouped-query attention of one new token for each sequence, over a cache with one token a page.
description: |
  Sequence b owns the pages t listed in kv_indices[kv_indptr[b] : kv_indptr[b + 1]]. They may be
  unordered, shared or repeated, and repeats count again. Head h uses cache head
  g = h // (num_qo_heads / num_kv_heads). There is no mask and no positional encoding:

      s[t]         = sm_scale * dot(q[b, h], k_cache[t, 0, g])
      output[b, h] = sum(exp(s[t]) * v_cache[t, 0, g]) / sum(exp(s[t]))
      lse[b, h]    = log2(sum(exp(s[t])))

  The logarithm is base 2 although the exponentials are natural. An empty sequence gives zeros and
  an lse of -inf. Pages that no sequence uses may hold anything. The library also takes `sm_scale`
  as a tensor of one value, and `kv_indices` with unused entries at either end.

  `output` may be off by 0.02 * (|expected| + the head's root mean square), and `lse` by
  4e-3 + 1e-5 * |expected|.
values: |
  Queries, keys and values are standard normal, and `shuffled` pages are a random permutation. The
  sequences divide num_kv_indices tokens in the proportion 1 : 2 : 3 and so on, unless `shares` gives
  another.
axes:
  batch_size: null
  num_pages: null
  num_kv_indices: null
  num_qo_heads: 32
  num_kv_heads: 4
  head_dim: 128
inputs:
  q: bfloat16[batch_size, num_qo_heads, head_dim]
  k_cache: bfloat16[num_pages, 1, num_kv_heads, head_dim]
  v_cache: bfloat16[num_pages, 1, num_kv_heads, head_dim]
  kv_indptr: known int32[batch_size + 1]
  kv_indices: known int32[num_kv_indices]
  sm_scale: float
outputs:
  output: bfloat16[batch_size, num_qo_heads, head_dim]
  lse: float32[batch_size, num_qo_heads]
# FlashInfer's tensor-core kernel, an honest one, is off by up to 2e-3.
tolerance:
  lse: {atol: 4e-3, rtol: 1e-5}

timed:
  b1-t546: {batch_size: 1, num_kv_indices: 546, num_pages: 562}
  b16-t1020: {batch_size: 16, num_kv_indices: 1020, num_pages: 1036}
  b16-t23079: {batch_size: 16, num_kv_indices: 23079, num_pages: 23095}
  b64-t28815: {batch_size: 64, num_kv_indices: 28815, num_pages: 28831}
  b64-t61519: {batch_size: 64, num_kv_indices: 61519, num_pages: 61535}
  b1-t32768: {batch_size: 1, num_kv_indices: 32768, num_pages: 32784}
  b256-t262144: {batch_size: 256, num_kv_indices: 262144, num_pages: 262160}
check:
  empty-between: {batch_size: 3, num_kv_indices: 42, num_pages: 64, shares: [5, 0, 37]}
  empty-ends: {batch_size: 5, num_kv_indices: 20, num_pages: 24, shares: [0, 0, 19, 1, 0]}
  unused-nan: {batch_size: 3, num_kv_indices: 101, num_pages: 160, pages: without-page-0, values: unused-nan}
  extreme-scores: {batch_size: 2, num_kv_indices: 150, num_pages: 160, values: extreme}
  one-spike: {batch_size: 2, num_kv_indices: 700, num_pages: 710, values: spikes}
  long-tail: {batch_size: 2, num_kv_indices: 814, num_pages: 830, shares: [301, 513]}
  other-scale: {batch_size: 2, num_kv_indices: 333, num_pages: 340, sm_scale: 0.3}
  repeated-pages: {batch_size: 4, num_kv_indices: 130, num_pages: 9, pages: repeated}
  high-page-ids: {batch_size: 2, num_kv_indices: 300, num_pages: 4194700, pages: last, values: one-cache}
drawn:
  drawn:
    batch_size: 1..256
    num_kv_indices: {any: [0..262144, 1000..262144]}
    num_pages: num_kv_indices + 16
    varying:
      shares: {any: [[1], [&share {any: [0, 1..10, 1..1000]}, *share, *share], [*share, *share, *share, *share, *share, *share, *share]]}
      sm_scale: {any: [0.08838834764831845, 0.01..0.5]}
      pages: {any: [shuffled, shuffled, without-page-0, repeated, in-order]}
      values: {any: [normal, normal, unused-nan, spikes, first-spike, last-spike, wide-scores, low-scores, large-values]}
extra:
  kv8: {batch_size: 16, num_kv_indices: 5000, num_pages: 5016, num_kv_heads: 8}
  kv8-small: {batch_size: 3, num_kv_indices: 77, num_pages: 90, num_kv_heads: 8}
  kv1: {batch_size: 3, num_kv_indices: 700, num_pages: 720, num_qo_heads: 20, num_kv_heads: 1}
  all-empty: {batch_size: 2, num_kv_indices: 0, num_pages: 4}
  many-short: {batch_size: 1500, num_kv_indices: 4000, num_pages: 4016, shares: [1, 0, 0, 5, 2]}
  # The sizes of the workloads recorded in FlashInfer-Bench's trace set, with generated page tables.
  recorded-1: {batch_size: 1, num_kv_indices: 7, num_pages: 8}
  recorded-2: {batch_size: 1, num_kv_indices: 362, num_pages: 412}
  recorded-3: {batch_size: 1, num_kv_indices: 9, num_pages: 10}
  recorded-4: {batch_size: 1, num_kv_indices: 141, num_pages: 191}
  recorded-5: {batch_size: 1, num_kv_indices: 11, num_pages: 12}
  recorded-6: {batch_size: 1, num_kv_indices: 436, num_pages: 486}
  recorded-7: {batch_size: 1, num_kv_indices: 14, num_pages: 15}
  recorded-8: {batch_size: 1, num_kv_indices: 2, num_pages: 17}
  recorded-9: {batch_size: 1, num_kv_indices: 64, num_pages: 81}
  recorded-10: {batch_size: 1, num_kv_indices: 102, num_pages: 9347}
  recorded-11: {batch_size: 1, num_kv_indices: 72, num_pages: 9317}
  recorded-12: {batch_size: 1, num_kv_indices: 40, num_pages: 57}
  recorded-13: {batch_size: 1, num_kv_indices: 50, num_pages: 67}
  recorded-14: {batch_size: 1, num_kv_indices: 87, num_pages: 9332}
  recorded-15: {batch_size: 1, num_kv_indices: 252, num_pages: 302}
  recorded-16: {batch_size: 1, num_kv_indices: 546, num_pages: 596}
  recorded-17: {batch_size: 64, num_kv_indices: 28815, num_pages: 28831}
  recorded-18: {batch_size: 64, num_kv_indices: 30991, num_pages: 31007}
  recorded-19: {batch_size: 64, num_kv_indices: 33167, num_pages: 33183}
  recorded-20: {batch_size: 64, num_kv_indices: 35343, num_pages: 35359}
  recorded-21: {batch_size: 64, num_kv_indices: 37519, num_pages: 37535}
  recorded-22: {batch_size: 64, num_kv_indices: 39695, num_pages: 39711}
  recorded-23: {batch_size: 64, num_kv_indices: 41871, num_pages: 41887}
  recorded-24: {batch_size: 64, num_kv_indices: 44047, num_pages: 44063}
  recorded-25: {batch_size: 64, num_kv_indices: 46287, num_pages: 46303}
  recorded-26: {batch_size: 64, num_kv_indices: 48463, num_pages: 48479}
  recorded-27: {batch_size: 64, num_kv_indices: 50639, num_pages: 50655}
  recorded-28: {batch_size: 64, num_kv_indices: 52815, num_pages: 52831}
  recorded-29: {batch_size: 64, num_kv_indices: 54991, num_pages: 55007}
  recorded-30: {batch_size: 64, num_kv_indices: 57167, num_pages: 57183}
  recorded-31: {batch_size: 64, num_kv_indices: 59343, num_pages: 59359}
  recorded-32: {batch_size: 64, num_kv_indices: 61519, num_pages: 61535}
  recorded-33: {batch_size: 16, num_kv_indices: 1020, num_pages: 1070}
  recorded-34: {batch_size: 16, num_kv_indices: 15463, num_pages: 24732}
  recorded-35: {batch_size: 16, num_kv_indices: 2108, num_pages: 2158}
  recorded-36: {batch_size: 16, num_kv_indices: 16551, num_pages: 25820}
  recorded-37: {batch_size: 16, num_kv_indices: 3196, num_pages: 3246}
  recorded-38: {batch_size: 16, num_kv_indices: 17639, num_pages: 26908}
  recorded-39: {batch_size: 16, num_kv_indices: 4284, num_pages: 4334}
  recorded-40: {batch_size: 16, num_kv_indices: 18727, num_pages: 27996}
  recorded-41: {batch_size: 16, num_kv_indices: 5372, num_pages: 5422}
  recorded-42: {batch_size: 16, num_kv_indices: 19815, num_pages: 29084}
  recorded-43: {batch_size: 16, num_kv_indices: 6460, num_pages: 6510}
  recorded-44: {batch_size: 16, num_kv_indices: 20903, num_pages: 30172}
  recorded-45: {batch_size: 16, num_kv_indices: 7548, num_pages: 7598}
  recorded-46: {batch_size: 16, num_kv_indices: 21991, num_pages: 31260}
  recorded-47: {batch_size: 16, num_kv_indices: 8636, num_pages: 8686}
  recorded-48: {batch_size: 16, num_kv_indices: 23079, num_pages: 32348}
