problem: fused_mm_sampling
backend: cuda
author: Kernel arena
description: TMA and wgmma on Hopper, or plain loads for a few rows. Each thread draws from its own accumulators.
devices: [cuda]
requires: [cuda.bindings]
