problem: top_k_top_p_sampling
author: FlashInfer
description: The fastest of its cake sampler, its bounded-k path and its rejection sampler, on each workload.
devices: [cuda]
requires: [flashinfer]
