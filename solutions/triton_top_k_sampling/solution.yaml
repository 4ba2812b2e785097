problem: top_k_sampling
backend: triton
author: Kernel arena
description: Two launches. Group maxima and sums, then rejection sampling that rereads only the groups above the bar.
requires: [triton]
