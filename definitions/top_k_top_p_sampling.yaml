summary: Apply top-k, then top-p to the survivors, and draw one token from each row.
description: |
  Each row of `probs` is non-negative and sums to about 1. First keep the k most probable tokens,
  as top_k_sampling does, and rescale them to sum 1. Then keep their nucleus of mass p, as
  top_p_sampling does. Return one kept token for each row, drawn in proportion to its probability.
  Applying both filters to the original row keeps more, and is wrong.

  Rows and calls draw independently. At each cut, either order tied tokens freely, or keep them
  all. A cut within 2e-5 of p may fall on either side.
values: |
  `rows` is the kind of logits whose softmax is `probs`. An `llm` row is like a language model's: its
  logits are 4.5 N - 1.4 ln(id + 100) + 15 in bfloat16, with N standard normal. A `flat` row's logits
  are N. Lists of k and p cycle through the rows. V is the vocabulary's size.
axes:
  batch_size: null
  vocab_size: 128256
inputs:
  probs: float32[batch_size, vocab_size]
  top_k: known int32[batch_size]
  top_p: known float32[batch_size]
outputs:
  samples: int64[batch_size]

timed:
  b1-k50-p90: {batch_size: 1, k: 50, p: 0.9}
  b8-k50-p90: {batch_size: 8, k: 50, p: 0.9}
  b64-k50-p90: {batch_size: 64, k: 50, p: 0.9}
  b256-k50-p90: {batch_size: 256, k: 50, p: 0.9}
  b64-mixed: {batch_size: 64, k: [1, 20, 50, 1000, V], p: [0.5, 0.9, 0.95, 1]}
check:
  top-k-first: {batch_size: 2, k: [2, 3], p: [0.5, 0.75], head: [0.4, 0.3, 0.2, 0.1], calls: 512}
  crossing-token: {batch_size: 2, k: [4, 0], p: 0.9, head: [0.6, 0.38, 0.01, 0.01], calls: 512}
  tie-at-cut: {batch_size: 3, k: [2, 2, 4], p: [1, 0.9, 0.5], head: [0.4, 0.25, 0.25, 0.1], calls: 512}
  per-row: {batch_size: 6, k: [1, 2, 4], p: [0.95, 0.5], head: [0.3, 0.25, 0.2, 0.15, 0.1]}
  filters-off: {batch_size: 20, k: [0, -1, V, 1073741824, 50], p: [1, 0, 1.5, 0.6], head: [0.3, 0.2, 0.15, 0.15, 0.1, 0.1]}
  single-row: {batch_size: 1, k: 6, p: 0.7, rows: ramp, width: 8}
  off-by-one: {batch_size: 6, k: [20, 50], p: [1, 0.8, 0.5], rows: ramp, width: 64}
  large-k: {batch_size: 6, k: 2000, p: [1, 0.8], rows: ramp, width: 2400}
  constant-row: {batch_size: 2, k: [3, 300], p: 0.5, rows: constant}
  sorted-row: {batch_size: 2, k: [50, 200], p: 0.95, rows: sorted}
  spike: {batch_size: 12, k: 0, p: 0.95, rows: spike, width: 30000}
  peaked: {batch_size: 64, k: [50, 50, 50, 2000], p: 0.95, rows: repeated}
  near-flat: {batch_size: 512, k: [2, 8], p: 0.9, rows: near-flat, calls: 1024}
drawn:
  drawn:
    batch_size: 1..256
    work: 4 * batch_size * vocab_size
    varying:
      k: {any: [&k {any: [1..64, 1..64, 1..4096, 1..131072, {any: [0, -1, V-1, V, V+1, 1073741824, 2147483647]}]},
                [*k, *k, *k], [*k, *k, *k, *k, *k, *k, *k]]}
      p: {any: [&p {any: [0.0..1.0, 0.5..1.0, 0.9..1.0, 1e-6..0.5, {any: [0, -1, 1, 1.5]}]}, [*p, *p], [*p, *p, *p, *p, *p]]}
      rows: {any: [llm, llm, flat, sorted, ascending, repeated, coarse, near-flat, constant, ramp, spike]}
      width: 2..30000
      t: {any: [1, 0.05..4.0]}
extra:
  flat-cuts: {batch_size: 20, k: [0, 1500, 3000, 7000], p: [0.01, 0.3, 0.6, 0.9, 1], rows: flat}
  tied-cuts: {batch_size: 20, k: [0, 50, 300, 3000], p: [0.1, 0.5, 0.9], rows: coarse}
  many-flat-cuts: {batch_size: 40, k: [50, 200, 600, 3000, 0], p: [0.3, 0.9], rows: flat}
  many-tied-cuts: {batch_size: 36, k: [50, 600, 1000, 3000], p: [0.1, 0.9, 1], rows: coarse}
  sorted-cuts: {batch_size: 15, k: [5, 50, 200, 600, 3000], p: [0.5, 0.9, 1], rows: sorted, t: 2}
  odd-vocab: {batch_size: 37, vocab_size: 50257, k: [50, 1, 1000, 0], p: [0.9, 0, 0.5, 1, 0.99]}
  tiny-vocab: {batch_size: 30, vocab_size: 7, k: [1, 2, 6, 7, 8, -1], p: [0, 0.3, 0.6, 0.9, 1], rows: flat}
  one-token: {batch_size: 2, vocab_size: 1, k: [1, 0], p: 0.5}
  wide-vocab: {batch_size: 3, vocab_size: 262208, k: [50, 1000, 0], p: 0.9}
  huge-vocab: {batch_size: 3, vocab_size: 1100003, k: [50, 1000, 0], p: 0.9}
  flat-large-k: {batch_size: 10, k: [200, 257, 1000, 20000, V-1], p: [0.9, 0.3], rows: flat}
  many-rows: {batch_size: 70001, vocab_size: 200, k: [5, 50, 0], p: [0.5, 0.9], calls: 16}
  padded-rows: {batch_size: 5, k: [50, 1000, 0], p: 0.9, padding: 64}
  unaligned-rows: {batch_size: 5, k: [50, 1000, 0], p: 0.9, padding: 3}
  nan-row: {batch_size: 6, k: [50, 1000, 0], p: 0.9, nan_rows: [0, 1, 2]}
