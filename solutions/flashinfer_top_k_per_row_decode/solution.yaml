problem: top_k_per_row_decode
author: Kernel arena
description: An adapter to the optional flashinfer package.
devices: [cuda]
requires: [flashinfer]
