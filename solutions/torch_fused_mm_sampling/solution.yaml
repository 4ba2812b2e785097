problem: fused_mm_sampling
backend: torch
author: Kernel arena
description: Unfused. A matrix product, then an inverse CDF. Runs anywhere.
