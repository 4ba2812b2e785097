problem: top_k_sampling
backend: cuda
author: Kernel arena
description: One launch and one pass. A cluster summarises each row, and one block finishes from a shortlist or by rejection.
devices: [cuda]
requires: [cuda.bindings]
