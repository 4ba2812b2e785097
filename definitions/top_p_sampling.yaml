summary: Draw one token from the nucleus of mass p of each row.
description: |
  Each row of `probs` is non-negative and sums to about 1. Sort it, largest first. A token is kept
  when the tokens before it weigh at most p, so the one that crosses p stays. p <= 0 keeps only the
  best token, and p >= 1 keeps all. Return one kept token for each row, drawn in proportion to its
  probability. A token of probability 0 never appears.

  Rows and calls draw independently. Where tokens tie at the cut, either order them freely, or keep
  them all. A cut within 2e-5 of p may fall on either side.
values: |
  `rows` is the kind of logits whose softmax is `probs`. An `llm` row is like a language model's: its
  logits are 4.5 N - 1.4 ln(id + 100) + 15 in bfloat16, with N standard normal. A `flat` row's logits
  are N. A list of p cycles through the rows.
axes:
  batch_size: null
  vocab_size: 128256
inputs:
  probs: float32[batch_size, vocab_size]
  top_p: known float32[batch_size]
outputs:
  samples: int64[batch_size]

timed:
  b1-p90: {batch_size: 1, p: 0.9}
  b8-p90: {batch_size: 8, p: 0.9}
  b64-p90: {batch_size: 64, p: 0.9}
  b256-p90: {batch_size: 256, p: 0.9}
  b64-mixed: {batch_size: 64, p: [0.5, 0.9, 0.95, 1]}
  b64-p90-flat: {batch_size: 64, p: 0.9, rows: flat}
check:
  crossing-token: {batch_size: 2, p: 0.9, head: [0.6, 0.38, 0.01, 0.01], calls: 512}
  tie-at-cut: {batch_size: 2, p: 0.5, head: [0.4, 0.25, 0.25, 0.1], calls: 512}
  cut-on-p: {batch_size: 2, p: [0.5, 0.75], head: [0.5, 0.25, 0.1875, 0.0625], calls: 1024}
  p-per-row: {batch_size: 3, p: [0.2, 0.5, 0.8], head: [0.3, 0.25, 0.2, 0.15, 0.1]}
  greedy-or-off: {batch_size: 4, p: [0, -1, 1, 1.5], head: [0.3, 0.2, 0.15, 0.15, 0.1, 0.1]}
  single-row: {batch_size: 1, p: 0.6, rows: ramp, width: 8}
  off-by-one: {batch_size: 6, p: [0.3, 0.8], rows: ramp, width: 64}
  wide-nucleus: {batch_size: 6, p: 0.85, rows: ramp, width: 2400}
  constant-row: {batch_size: 2, p: [0.001, 0.5], rows: constant}
  sorted-row: {batch_size: 2, p: [0.9, 0.99], rows: sorted}
  spike: {batch_size: 12, p: 0.95, rows: spike, width: 30000}
  peaked: {batch_size: 64, p: [0.9, 0.95, 0.95, 0.999], rows: repeated}
  near-flat: {batch_size: 512, p: [0.00004, 0.00008], rows: near-flat, calls: 1024}
drawn:
  drawn:
    batch_size: 1..256
    work: 4 * batch_size * vocab_size
    varying:
      p: {any: [&p {any: [0.0..1.0, 0.5..1.0, 0.9..1.0, 1e-6..0.5, {any: [0, -1, 1, 1.5]}]}, [*p, *p], [*p, *p, *p, *p, *p]]}
      rows: {any: [llm, llm, flat, sorted, ascending, repeated, coarse, near-flat, constant, ramp, spike]}
      width: 2..30000
      t: {any: [1, 0.05..4.0]}
extra:
  flat-cuts: {batch_size: 40, p: [0.01, 0.3, 0.6, 0.9, 0.99], rows: flat}
  hot-cuts: {batch_size: 40, p: [0.1, 0.5, 0.9, 0.999], t: 2.5}
  odd-vocab: {batch_size: 37, vocab_size: 50257, p: [0.9, 0, 0.5, 1]}
  tiny-vocab: {batch_size: 6, vocab_size: 7, p: [0, 0.3, 0.6, 0.9, 1], rows: flat}
  one-token: {batch_size: 2, vocab_size: 1, p: [0.5, 1]}
  wide-vocab: {batch_size: 3, vocab_size: 262208, p: [0.5, 0.99, 1]}
  huge-vocab: {batch_size: 3, vocab_size: 1100003, p: [0.5, 0.99, 1]}
  flat-small-p: {batch_size: 5, p: [0, 0.001, 0.05, 0.5, 0.9999], rows: flat}
  many-rows: {batch_size: 70001, vocab_size: 200, p: [0.5, 0.9, 1], calls: 16}
  padded-rows: {batch_size: 5, p: [0.5, 0.99, 1], padding: 64}
  unaligned-rows: {batch_size: 5, p: [0.5, 0.99, 1], padding: 3}
  nan-row: {batch_size: 6, p: [0.9, 0, 1], nan_rows: [0, 1, 2]}
