problem: fused_mm_sampling
author: Kernel arena
description: cuBLAS, then the sampler of the optional flashinfer package.
devices: [cuda]
requires: [flashinfer]
