problem: rejection_sampling
backend: torch
author: Kernel arena
description: Every row's softmax at once, then an inverse CDF in float64. Runs anywhere.
