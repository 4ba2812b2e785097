problem: top_k_per_row_decode
backend: cuda
author: Kernel arena
description: One launch and one pass. A sample sets a threshold, and radix selection finishes among the values above it.
devices: [cuda]
requires: [cuda.bindings]
