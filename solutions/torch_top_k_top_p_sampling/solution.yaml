problem: top_k_top_p_sampling
backend: torch
author: Kernel arena
description: torch.topk, then an inverse CDF in float64 with rejection outside the nucleus. Runs anywhere.
