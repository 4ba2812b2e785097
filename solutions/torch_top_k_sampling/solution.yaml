problem: top_k_sampling
backend: torch
author: Kernel arena
description: torch.topk, then an inverse CDF in float64. Runs anywhere.
