problem: fused_mm_sampling
backend: triton
author: Kernel arena
description: A persistent product through tensor descriptors, with one Gumbel for each tile.
requires: [triton]
