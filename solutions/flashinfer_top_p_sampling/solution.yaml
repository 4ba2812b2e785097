problem: top_p_sampling
author: FlashInfer
description: Its rejection sampler, in the faster mode on each workload.
devices: [cuda]
requires: [flashinfer]
