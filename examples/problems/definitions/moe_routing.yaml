summary: Send each token to its k best experts.
description: |
  `experts` holds k different experts with the largest logits, in any order. Where logits tie at the
  cut, any of the equal ones will do. `weights` is the softmax of their logits, in the same order.
values: Logits are normal. With `coarse` they are rounded to whole numbers, so that many tie.
axes: {tokens: null, num_experts: 64}
inputs:
  logits: bfloat16[tokens, num_experts]
  k: int
outputs:
  experts: int32[tokens, k]
  weights: float32[tokens, k]
timed:
  t512: {tokens: 512, k: 8}
check:
  ties: {tokens: 40, k: 4, coarse: true}
drawn:
  drawn: {tokens: 1..512, k: 1..8, varying: {coarse: {any: [true, false]}}}
