summary: Multiply float8 matrices that have a scale for each row.
axes: {m: null, n: 1024, k: 1024}
inputs:
  a: float8_e4m3fn[m, k]
  a_scales: float32[m]
  b: constant float8_e4m3fn[n, k]
  b_scales: constant float32[n]
outputs:
  c: bfloat16[m, n]
timed:
  m256: {m: 256}
check:
  small: {m: 3, n: 48, k: 32}
