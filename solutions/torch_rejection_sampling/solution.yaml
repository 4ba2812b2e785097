problem: rejection_sampling
author: Kernel arena
description: Every row's softmax at once, then an inverse CDF in float64. Runs anywhere.
