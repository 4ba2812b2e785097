problem: top_k_sampling
author: FlashInfer
description: The fastest of its rejection sampler and its cake sampler, on each workload.
devices: [cuda]
requires: [flashinfer]
