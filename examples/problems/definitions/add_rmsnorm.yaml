summary: Add to the residual in place, and return its RMSNorm.
axes: {rows: null, width: 4096}
inputs:
  x: bfloat16|float16|float32[rows, width]
  residual: inplace x.dtype[rows, width]
  weight: constant x.dtype[width]
  eps: float
outputs:
  y: x.dtype[rows, width]
timed:
  r64: {rows: 64, eps: 1e-6}
check:
  odd-float16: {rows: 3, width: 67, eps: 0.1, x: float16}
drawn:
  drawn: {rows: 1..64, width: 1..4096, x: {any: [bfloat16, float16, float32]}, varying: {eps: 1e-6..0.1}}
