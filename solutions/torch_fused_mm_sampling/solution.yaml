problem: fused_mm_sampling
author: Kernel arena
description: Unfused. A matrix product, then an inverse CDF. Runs anywhere.
