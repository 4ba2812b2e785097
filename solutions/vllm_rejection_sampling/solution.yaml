problem: rejection_sampling
author: vLLM
description: Its Triton kernels for statistics, verification and resampling.
devices: [cuda]
requires: [vllm]
