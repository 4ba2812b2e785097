problem: top_k_per_row_decode
author: FlashInfer
description: Its ragged top-k.
devices: [cuda]
requires: [flashinfer]
