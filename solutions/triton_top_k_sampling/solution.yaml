problem: top_k_sampling
author: Kernel arena
description: Two launches. Group maxima and sums, then rejection sampling that rereads only the groups above the bar.
requires: [triton]
