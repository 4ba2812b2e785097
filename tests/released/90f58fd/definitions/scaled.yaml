summary: Each row times a factor, with a sum in a size, a flag and every role.
axes: {rows: null, width: 8}
inputs:
  x: float32|bfloat16[rows, width]
  offsets: constant int32[rows + 1]
  total: inplace float32[rows]
  factor: float
  seed: seed int
  with_signs: optional bool
outputs:
  y: float32[rows, width]
  signs: bool[rows, width] if with_signs
timed:
  r4: {rows: 4, factor: 2}
check:
  signs: {rows: 1, width: 3, factor: 1e-3, with_signs: true}
  wrong: {rows: 3, factor: 3}
