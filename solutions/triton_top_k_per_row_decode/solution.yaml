problem: top_k_per_row_decode
backend: triton
author: Kernel arena
description: Radix selection, by one program for a short row and by several with shared histograms for a long one.
requires: [triton]
