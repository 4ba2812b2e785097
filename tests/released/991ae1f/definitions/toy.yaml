summary: The softmax of each row.
axes:
  rows: null
  width: 512
inputs:
  x: float32[rows, width]
outputs:
  y: float32[rows, width]
timed:
  large: {rows: 64}
check:
  small: {rows: 3}
extra:
  odd: {rows: 5, width: 7}
