summary: Verify the draft tokens of speculative decoding, and draw one more token.
description: |
  Request r owns the rows a = cu_num_logits[r] to cu_num_logits[r + 1] - 1 and the slot c = idx_mapping[r].
  Its drafts x_1 to x_n are draft_sampled[a + 1:], up to the first -1. With T = temperature[c]:

      P_i = softmax(target_logits[a + i])        temperature and filters are already applied
      Q_i = softmax(draft_logits[c, i] / T')     or, without draft logits, a point mass on x_(i+1)

  T' is draft_temperature[c], or else T; it is 0 only where T is. P covers the target's whole vocabulary.
  Q is 0 past the draft's last column, and ignores columns that the target lacks. Rows may be padded. Accept t
  drafts, draw a token y, and return sampled[r, :t + 1] = x_1 ... x_t, y and num_sampled[r] = t + 1.
  Later entries are free. All noise follows from seed[c] and `pos`, so a request's result does not
  depend on its batch, and the next decoder step must not meet the same noise again.

  - Greedy (T = 0): accept while x_i is the argmax of P_(i-1); y is the argmax of P_t. The lowest id wins a tie.
  - Token by token: accept while u_i * Q_(i-1)(x_i) < P_(i-1)(x_i), for uniform u_i. Let rho_t = 1.
  - Synthetic: as above, but accept while u_i < synthetic_conditional_rates[i - 1]. Not with the block rule.
  - Block: rho_0 = 1 and rho_i = min(1, rho_(i-1) * P_(i-1)(x_i) / Q_(i-1)(x_i)). Z_i is the sum of
    max(rho_i * P_i - Q_i, 0). h_i = Z_i / (Z_i + 1 - rho_i), or 1 for 0 / 0, and h_n = rho_n.
    t is the largest i with u_i <= h_i, or else 0.

  For T > 0, y is drawn in proportion to w = max(rho_t * P_t - Q_t, 0), or to P_t if t = n or w is all 0.
  `use_fp64` asks for noise of 53 bits, summed and compared in float64.

  If watermarking[c] is set and the skip mask is not set at row a + t, y = argmax(ln w - ln(-ln U)),
  where U follows from `watermark_key` and contexts[a + t] by Philox4x32-10, as in reference/watermark.py.
  Tokens within float32 rounding of that maximum are accepted too.

  The judge tests (t, y) as one law. Its messages call the pair "token t * vocab_size + y".
values: |
  `rows` is the kind of target logits. An `llm` row is like a language model's: its logits are 4.5 N -
  1.4 ln(id + 100) + 15 in bfloat16, with N standard normal. A `flat` row's logits are N. The draft's
  logits are those plus normal noise of size `noise`; with `onehot` only its tokens are given. `t`
  (temperatures) and `drafts` (their number) cycle through the requests.
axes:
  num_requests: null
  num_rows: null
  num_slots: null
  vocab_size: 128256
  draft_vocab_size: null
  context_width: null
independent: num_requests
inputs:
  target_logits: float32|bfloat16[num_rows, vocab_size]
  draft_logits: optional float32|bfloat16[num_slots, num_speculative_steps, draft_vocab_size]
  draft_sampled: int32|int64[num_rows]
  cu_num_logits: known int32[num_requests + 1]
  pos: int64|int32[num_rows]
  idx_mapping: known int32[num_requests]
  expanded_idx_mapping: known int32[num_rows]
  expanded_local_pos: known int32[num_rows]
  temperature: known float32[num_slots]
  seed: seed int64[num_slots]
  num_speculative_steps: int
  synthetic_conditional_rates: optional float32[num_speculative_steps]
  use_fp64: optional bool
  use_block_verification: optional bool
  contexts: optional int32|int64[num_rows, context_width]
  watermarking: optional bool[num_slots]
  watermarking_skip_mask: optional bool[num_rows]
  watermark_key: optional int
  draft_temperature: optional known float32[num_slots]
outputs:
  sampled: int64[num_requests, num_speculative_steps + 1]
  num_sampled: int32[num_requests]

timed:
  r1-k3-draft: {num_requests: 1, num_rows: 4}
  r16-k3-draft: {num_requests: 16, num_rows: 64}
  r64-k3-draft: {num_requests: 64, num_rows: 256}
  r256-k3-draft: {num_requests: 256, num_rows: 1024}
  r64-k3-greedy: {num_requests: 64, num_rows: 256, t: 0, onehot: true}
  r64-k3-onehot: {num_requests: 64, num_rows: 256, onehot: true}
  r64-k5-block: {num_requests: 64, num_rows: 384, num_speculative_steps: 5, use_block_verification: true}
check:
  tiny: &tiny {num_requests: 16, vocab_size: 5, rows: flat, noise: 1}
  ragged: &ragged {num_requests: 15, num_slots: 23, vocab_size: 700, noise: 1, t: [0.5, 2, 0, 1], drafts: [3, 0, 2, 3, 1]}
  temperatures: {<<: *tiny, t: [0.5, 2]}
  onehot: {<<: *ragged, onehot: true}
  block: {<<: *tiny, t: [1, 0.7, 0, 1.5], use_block_verification: true}
  block-ragged: {<<: *ragged, use_block_verification: true}
  block-onehot: {<<: *tiny, onehot: true, use_block_verification: true}
  placeholders: {<<: *ragged, placeholders: [0, 2, 1, 3, 0, 0, 1]}
  block-placeholders: {<<: *tiny, placeholders: [0, 2, 1, 3], use_block_verification: true}
  smaller-draft-vocab: {<<: *ragged, draft_vocab_size: 300, rows: flat}
  tied-maxima: {num_requests: 8, vocab_size: 9000, rows: coarse, t: 0, onehot: true, noise: 0.01}
  # Over its calls, a Gumbel draw meets a uniform that rounds to 0 or 1 beside a logit of -inf.
  masked: {num_requests: 4, vocab_size: 32000, top_k: 3, noise: 2}
  bfloat16: {<<: *ragged, dtype: bfloat16, padding: 8}
  chained: {<<: *tiny, chained: true}
  chained-coins: {num_requests: 32, vocab_size: 2, num_speculative_steps: 2, rows: constant, noise: 0, onehot: true,
                  use_block_verification: true, chained: true}
drawn:
  drawn:
    num_requests: 1..256
    num_slots: num_requests + 3
    num_speculative_steps: 1..7
    vocab_size: {any: [2..151936, 4096..151936]}
    spare_draft_columns: {any: [0, 0, 0, -64..64]}
    drafts: {any: [[], [7, 0..7, 0..7, 7, 0..3]]}
    onehot: {any: [false, false, true]}
    use_block_verification: {any: [false, true]}
    dtype: {any: [float32, float32, bfloat16]}
    other_integers: {any: [false, false, true]}
    padding: {any: [0, 0, 3, 8]}
    work: 8 * num_requests * (num_speculative_steps + 1) * vocab_size
    varying:
      t: {any: [&t {any: [0, 1, 0.2..3.0, 0.2..3.0]}, [*t, *t, *t], [*t, *t, *t, *t, *t]]}
      rows: {any: [llm, llm, flat, coarse, ascending]}
      noise: 0.05..3.0
      top_k: {any: [0, 0, 1..100]}
      placeholders: {any: [[0], [0], [0..7, 0, 0..3]]}
extra:
  draft-temperature: {<<: *ragged, draft_t: [1, 0.6, 0, 3]}
  draft-temperature-block: {<<: *tiny, t: [1, 0.7], draft_t: [0.5, 2, 1], use_block_verification: true}
  much-smaller-draft-vocab: {num_requests: 20, vocab_size: 50257, draft_vocab_size: 8000, draft_t: [0.8], calls: 64}
  smaller-draft-vocab-marked: {<<: *ragged, draft_vocab_size: 301, rows: flat, context_width: 4, watermark_key: 42}
  synthetic: {<<: *ragged, rates: [0.9, 0.6, 0.3]}
  synthetic-no-residual: {<<: *tiny, vocab_size: 1, onehot: true, rates: [0.5, 1, 0]}
  fp64: {<<: *ragged, use_fp64: true}
  fp64-block: {<<: *tiny, use_fp64: true, use_block_verification: true}
  watermark: {<<: *ragged, context_width: 4, watermark_key: 42}
  watermark-skips: {<<: *ragged, context_width: 5, watermark_key: 18446744073709551609, skips: true, onehot: true}
  watermark-block: {<<: *tiny, context_width: 3, watermark_key: 4294967303, use_block_verification: true, use_fp64: true}
  watermark-llm: {num_requests: 3, num_rows: 12, context_width: 4, watermark_key: 7, calls: 32}
  equal-drafts: {<<: *tiny, noise: 0}
  equal-drafts-cold: {<<: *ragged, noise: 0, t: [1e-5, 1e-3], rows: coarse}
  larger-draft-vocab: {<<: *ragged, draft_vocab_size: 900}
  k7-odd-vocab: {num_requests: 7, num_speculative_steps: 7, vocab_size: 50257, noise: 0.2, t: [1, 0], padding: 3, calls: 64}
  k1-wide-vocab: {num_requests: 2, num_speculative_steps: 1, vocab_size: 262208, calls: 64}
  many-requests: {<<: *ragged, num_requests: 400, num_slots: 400, vocab_size: 20000, num_rows: 1120, calls: 64}
  # Enough requests that reading less may pay.
  many-masked: &many {<<: *ragged, num_requests: 40, num_slots: 44, vocab_size: 9000, t: [1e-3, 1, 0, 3], top_k: 5,
                      placeholders: [0, 2, 0, 1, 0], calls: 64}
  many-marked-blocks: {<<: *many, top_k: 0, context_width: 4, watermark_key: 9, use_block_verification: true}
  many-synthetic: {<<: *many, rates: [0.9, 0.6, 0.3], nan_requests: [3]}
  nan-request: {<<: *ragged, nan_requests: [0, 2]}
