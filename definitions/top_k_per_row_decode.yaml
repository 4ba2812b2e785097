summary: Find the columns of the k largest values of each row, for sparse attention.
description: |
  Row r considers its first L = seq_lens[r // next_n] - next_n + r % next_n + 1 columns; a negative
  L counts as 0. Later columns may hold anything. `logits` may have any strides.

  If L > top_k, return top_k distinct columns such that no other valid column is larger than a
  chosen one. Otherwise return 0 to L - 1, and then -1 in every remaining slot.

  The order of the columns, and the choice among equal values, are free. The chosen values are
  compared exactly. -inf is an ordinary value, -0 equals +0, and NaN is unspecified.
values: |
  `values` is the kind of scores; `normal` ones are standard normal. `lengths` cycle through the
  requests, and a float is a share of the columns. Past a row's length lie NaN and +inf.
axes:
  num_rows: null
  num_columns: null
  num_requests: null
inputs:
  logits: float32[num_rows, num_columns]
  seq_lens: known int32[num_requests]
  next_n: int
  top_k: int
outputs:
  indices: int32[num_rows, top_k]

timed:
  r1-n129280-k1024: {num_rows: 1, num_columns: 129280, top_k: 1024}
  r1-n32768-k512: {num_rows: 1, num_columns: 32768, top_k: 512}
  r1-n8192-k128: {num_rows: 1, num_columns: 8192, top_k: 128}
  r16-n65536-k2048: {num_rows: 16, num_columns: 65536, top_k: 2048}
  r64-n129280-k1024: {num_rows: 64, num_columns: 129280, top_k: 1024}
  r256-n32768-k2048: {num_rows: 256, num_columns: 32768, top_k: 2048}
check:
  # These overflow a bounded buffer of candidates.
  uniform: {num_rows: 1, num_columns: 129280, top_k: 1024, values: uniform}
  wide: {num_rows: 1, num_columns: 129280, top_k: 1024, values: wide}
  log-softmax: {num_rows: 1, num_columns: 129280, top_k: 1024, values: log-softmax}
  narrow: {num_rows: 1, num_columns: 16385, top_k: 2048, values: narrow}
  constant: {num_rows: 2, num_columns: 40000, top_k: 1024, values: constant}
  last-bits: {num_rows: 2, num_columns: 40000, top_k: 1024, values: last-bits}
  ascending: {num_rows: 2, num_columns: 40000, top_k: 1024, values: ascending}
  zeros-and-infinities: {num_rows: 4, num_columns: 20000, top_k: 1024, values: zeros-and-infinities, lengths: [20000, 5000]}
  # Sizes on both sides of likely tiers alternate in one worker, so scratch kept between calls must do no harm.
  n4096: {num_rows: 1, num_columns: 4096, top_k: 64}
  n262145: {num_rows: 1, num_columns: 262145, top_k: 2048}
  n8192: {num_rows: 1, num_columns: 8192, top_k: 2048}
  n32769: {num_rows: 1, num_columns: 32769, top_k: 512}
  n4097: {num_rows: 1, num_columns: 4097, top_k: 64}
  n262144: {num_rows: 1, num_columns: 262144, top_k: 2048}
  n8193: {num_rows: 1, num_columns: 8193, top_k: 2048}
  n32768: {num_rows: 1, num_columns: 32768, top_k: 512}
  short-rows: {num_rows: 12, num_columns: 5824, top_k: 2048, next_n: 2, lengths: [0, 1, 100, 2048, 2049, 5824]}
  ragged: {num_rows: 12, num_columns: 33000, top_k: 512, next_n: 3, lengths: [33000, 0, 513, 9001]}
drawn:
  drawn:
    num_rows: 1..256 by next_n
    num_columns: {any: [1..131072, 30000..131072]}
    top_k: 1..2048
    next_n: {any: [1, 1, 2..8]}
    padding: {any: [0, 0, 0, 3, 64]}
    transposed: {any: [false, false, false, false, true]}
    varying:
      lengths: {any: [[1.0], [&n {any: [1.0, 0.0..1.0, 0.5..1.0, 0..2100, {any: [k-1, k, k+1]}]}, *n, *n], [*n, *n, *n, *n, *n]]}
      values: {any: [normal, uniform, log-softmax, narrow, constant, last-bits, ascending, descending, clustered, periodic,
                     striped, sparse, bfloat16, huge, tiny, zeros-and-infinities]}
extra:
  k1: {num_rows: 3, num_columns: 50000, top_k: 1}
  k3000: {num_rows: 16, num_columns: 300000, top_k: 3000, next_n: 8, lengths: [300000, 123457]}
  k4096: {num_rows: 3, num_columns: 70000, top_k: 4096, lengths: [70000, 4097, 12000]}
  cut-near-0: &wide {num_rows: 8, num_columns: 163840, top_k: 2048, lengths: [2049, 3000, 4096, 5000, 9000]}
  cut-among-zeros: {<<: *wide, values: zeros-and-infinities}
  k-above-width: {num_rows: 2, num_columns: 7, top_k: 64}
  many-rows: {num_rows: 2048, num_columns: 4096, top_k: 64}
  padded-rows: {num_rows: 5, num_columns: 20000, top_k: 512, padding: 64}
  unaligned-rows: {num_rows: 5, num_columns: 20000, top_k: 512, padding: 3}
  transposed: {num_rows: 5, num_columns: 20000, top_k: 512, transposed: true}
