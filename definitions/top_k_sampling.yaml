summary: Draw one token from the k most probable of each row.
description: |
  Each row of `probs` is non-negative and sums to about 1. For 0 < k < vocab_size, the row keeps its
  k most probable tokens; any other k keeps them all. Return one kept token for each row, drawn in
  proportion to its probability. A token of probability 0 never appears.

  Rows and calls draw independently. Where tokens tie at the cut, either keep exactly k, choosing
  freely among the equal ones, or keep them all.
values: |
  `rows` is the kind of logits whose softmax is `probs`. An `llm` row is like a language model's: its
  logits are 4.5 N - 1.4 ln(id + 100) + 15 in bfloat16, with N standard normal. A `flat` row's logits
  are N. A list of k cycles through the rows. V is the vocabulary's size.
axes:
  batch_size: null
  vocab_size: 128256
inputs:
  probs: float32[batch_size, vocab_size]
  top_k: known int32[batch_size]
outputs:
  samples: int64[batch_size]

timed:
  b1-k50: {batch_size: 1, k: 50}
  b8-k50: {batch_size: 8, k: 50}
  b64-k50: {batch_size: 64, k: 50}
  b256-k50: {batch_size: 256, k: 50}
  b64-k1000: {batch_size: 64, k: 1000}
  b64-mixed: {batch_size: 64, k: [1, 20, 50, 1000, V]}
  b64-k50-flat: {batch_size: 64, k: 50, rows: flat}
check:
  tie-at-cut: {batch_size: 2, k: 2, head: [0.4, 0.25, 0.25, 0.1], calls: 512}
  k-per-row: {batch_size: 3, k: [1, 2, 4], head: [0.3, 0.25, 0.2, 0.15, 0.1]}
  filter-off: {batch_size: 6, k: [0, -1, V, V+1, 50, 1073741824], head: [0.3, 0.2, 0.15, 0.15, 0.1, 0.1]}
  single-row: {batch_size: 1, k: 5, rows: ramp, width: 8}
  k-off-by-one: {batch_size: 12, k: [20, 50], rows: ramp, width: 64}
  large-k: {batch_size: 6, k: 2000, rows: ramp, width: 2400}
  constant-row: {batch_size: 2, k: [3, 300], rows: constant}
  sorted-row: {batch_size: 2, k: [50, 200], rows: sorted}
  # A temperature of 1.05 shows on the spike, and on most natural rows in 16,384 draws.
  spike: {batch_size: 12, k: 0, rows: spike, width: 30000}
  peaked: {batch_size: 64, k: [50, 50, 50, 1100], rows: repeated}
  # 524,288 draws show Gumbel scores that were rounded to bfloat16.
  near-flat: {batch_size: 1024, k: [2, 8], rows: near-flat, calls: 512}
drawn:
  drawn:
    batch_size: 1..256
    work: 4 * batch_size * vocab_size
    varying:
      k: {any: [&k {any: [1..64, 1..64, 1..4096, 1..131072, {any: [0, -1, V-1, V, V+1, 1073741824, 2147483647]}]},
                [*k, *k, *k], [*k, *k, *k, *k, *k, *k, *k]]}
      rows: {any: [llm, llm, flat, sorted, ascending, repeated, coarse, near-flat, constant, ramp, spike]}
      width: 2..30000
      t: {any: [1, 0.05..4.0]}
extra:
  odd-vocab: {batch_size: 37, vocab_size: 50257, k: [50, 1, 1000, 0]}
  tiny-vocab: {batch_size: 6, vocab_size: 7, k: [1, 2, 6, 7, 8, -1], rows: flat}
  one-token: {batch_size: 2, vocab_size: 1, k: [1, 0]}
  wide-vocab: {batch_size: 3, vocab_size: 262208, k: [50, 1000, 0]}
  huge-vocab: {batch_size: 3, vocab_size: 1100003, k: [50, 1000, 0]}
  flat-large-k: {batch_size: 5, k: [200, 257, 1000, 20000, V-1], rows: flat}
  many-flat-rows: {batch_size: 40, k: [50, 200, 600, 3000, 0], rows: flat}
  many-tied-rows: {batch_size: 40, k: [50, 600, 1000, 3000], rows: coarse}
  sorted-cuts: {batch_size: 10, k: [5, 50, 200, 600, 3000], rows: sorted, t: 2}
  many-rows: {batch_size: 70001, vocab_size: 200, k: [5, 50, 0], calls: 16}
  padded-rows: {batch_size: 5, k: [50, 1000, 0], padding: 64}
  unaligned-rows: {batch_size: 5, k: [50, 1000, 0], padding: 3}
  nan-row: {batch_size: 6, k: [50, 1000, 0], nan_rows: [0, 1, 2]}
grids:
  batch: {workload: b8-k50, batch_size: [1, 4, 16, 64, 256]}
