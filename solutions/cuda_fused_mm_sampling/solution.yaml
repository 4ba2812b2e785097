problem: fused_mm_sampling
author: Kernel arena
description: TMA and wgmma on Hopper. Each thread draws from its own accumulators, with one Gumbel for 32 logits.
devices: [cuda]
requires: [cuda.bindings]
