summary: From hidden states to sampled tokens, in one pass over the weights.
description: |
  Let z = hidden_states @ weights.T, accumulated in float32. Each of a row's `num_samples` tokens is
  an independent draw from softmax(z / temperature). Equal inputs and `seed` give the same tokens;
  any random stream will do. Seeds lie in [0, 2^31), and neighbouring ones share no noise.
  In a CUDA graph, which would freeze an integer, `seed` comes as a 0-d int64 tensor on the device.
  `hidden_size` is a multiple of 8.

  With `greedy_sampling`, every sample is the row's argmax, or a token within float32 rounding of it.
  With `return_logits`, return `samples, logits`: z before temperature and noise, possibly as a
  transposed view. Rounding is taken as 2e-5 * |the hidden state| * |the longest row of weights|.

  Sharded workloads pass `tp`, whose `rank` and `size` describe the default torch.distributed group.
  Rank r then holds the V rows of `weights` from r * V on. Every rank returns the same global ids,
  drawn from the law of the whole vocabulary, and the logits of its own shard.
values: |
  Hidden states are standard normal, and the weights are scaled so that `normal` logits have a deviation
  of 3. `t` is the temperature.
axes:
  vocab_size: 128256
  hidden_size: null
  batch_size: null
sharded: vocab_size
inputs:
  weights: constant bfloat16[vocab_size, hidden_size]
  hidden_states: bfloat16[batch_size, hidden_size]
  num_samples: int
  temperature: known float32[]
  seed: seed int
  greedy_sampling: optional bool
  tp: optional group
  return_logits: optional bool
outputs:
  samples: int64[batch_size, num_samples]
  logits: float32[batch_size, vocab_size] if return_logits

timed:
  v151936-d4096-b1: {vocab_size: 151936, hidden_size: 4096, batch_size: 1}
  v151936-d4096-b16: {vocab_size: 151936, hidden_size: 4096, batch_size: 16}
  v151936-d4096-b64: {vocab_size: 151936, hidden_size: 4096, batch_size: 64}
  v151936-d4096-b256: {vocab_size: 151936, hidden_size: 4096, batch_size: 256}
  v128256-d8192-b1: {hidden_size: 8192, batch_size: 1}
  v128256-d8192-b64: {hidden_size: 8192, batch_size: 64}
  v128256-d8192-b256: {hidden_size: 8192, batch_size: 256}
check:
  negative-logits: {vocab_size: 1003, hidden_size: 64, batch_size: 3, logits: negative}
  negative-greedy: {vocab_size: 1003, hidden_size: 64, batch_size: 3, logits: negative, greedy_sampling: true}
  close-pair: {vocab_size: 2048, hidden_size: 64, batch_size: 2, num_samples: 2, logits: close-pair, greedy_sampling: true}
  large-logits: {vocab_size: 1024, hidden_size: 64, batch_size: 16, logits: near-flat}
  cold: {vocab_size: 1024, hidden_size: 128, batch_size: 8, num_samples: 8, t: 0.5, logits: repeated}
  hot: {vocab_size: 1024, hidden_size: 128, batch_size: 8, num_samples: 8, t: 2, logits: repeated}
  equal-tiles: {vocab_size: 4096, hidden_size: 64, batch_size: 4, num_samples: 2, logits: periodic}
  single-row: {vocab_size: 640, hidden_size: 256, batch_size: 1}
  many-rows: {vocab_size: 512, hidden_size: 64, batch_size: 256, logits: repeated}
  with-logits: {vocab_size: 1003, hidden_size: 128, batch_size: 5, num_samples: 3, t: 0.7, return_logits: true}
drawn:
  drawn:
    vocab_size: {any: [1..151936, 4096..151936]}
    hidden_size: 8..8192 by 8
    batch_size: 1..256
    num_samples: {any: [1, 1, 2..8]}
    greedy_sampling: {any: [false, false, false, true]}
    return_logits: {any: [false, false, true]}
    logits: {any: [normal, normal, repeated, periodic, near-flat, negative, close-pair]}
    work: 16 * batch_size * vocab_size
    varying:
      t: {any: [1, 0.1..4.0, 0.1..4.0]}
extra:
  odd-sizes: {vocab_size: 50257, hidden_size: 2880, batch_size: 67, num_samples: 2, return_logits: true, calls: 32}
  b7: {vocab_size: 50257, hidden_size: 2888, batch_size: 7, return_logits: true, calls: 32}
  b13: {vocab_size: 50257, hidden_size: 2888, batch_size: 13, return_logits: true, calls: 32}
  one-token: {vocab_size: 1, hidden_size: 8, batch_size: 2}
  b130: {vocab_size: 20000, hidden_size: 520, batch_size: 130, greedy_sampling: true, return_logits: true, calls: 16}
  b700: {vocab_size: 3000, hidden_size: 72, batch_size: 700, num_samples: 2, logits: repeated}
  b300: {vocab_size: 5003, hidden_size: 72, batch_size: 300, greedy_sampling: true, return_logits: true, calls: 16}
  b401: {vocab_size: 20011, hidden_size: 200, batch_size: 401, greedy_sampling: true, return_logits: true, calls: 16}
  many-samples: {vocab_size: 3000, hidden_size: 64, batch_size: 2, num_samples: 100, t: 1.3}
  two-ranks: {ranks: 2, vocab_size: 2006, hidden_size: 64, batch_size: 4, num_samples: 3, return_logits: true}
  two-ranks-equal: {ranks: 2, vocab_size: 1024, hidden_size: 64, batch_size: 4, logits: periodic}
  two-ranks-greedy: {ranks: 2, vocab_size: 2048, hidden_size: 64, batch_size: 2, logits: close-pair, greedy_sampling: true}
