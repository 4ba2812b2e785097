problem: gqa_paged_decode
author: FlashAttention 3
description: From vLLM's package, with its fastest number of splits on each workload. One more launch turns its lse to base 2.
devices: [cuda]
requires: [vllm]
