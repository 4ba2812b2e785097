problem: top_p_sampling
backend: torch
author: Kernel arena
description: An inverse CDF in float64, and another among the larger tokens after a draw outside the nucleus. Runs anywhere.
