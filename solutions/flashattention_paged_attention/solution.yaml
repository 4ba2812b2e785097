problem: paged_attention
author: FlashAttention 3
description: From vLLM's package, with its fastest number of splits on each workload. It skips a float8 cache.
devices: [cuda]
requires: [vllm]
