problem: gqa_paged_decode
backend: triton
author: Kernel arena
description: Equal shares of all tokens on tensor cores, then a launch that merges split sequences.
requires: [triton]
