problem: top_p_sampling
author: Kernel arena
description: A sort, then an inverse CDF in float64. Runs anywhere.
