problem: top_k_per_row_decode
author: vLLM
description: The fastest of its cooperative, persistent and per-row kernels, on each workload.
devices: [cuda]
requires: [vllm]
