problem: top_k_per_row_decode
author: SGLang
description: Its exact top-k for DeepSeek V4, planned outside the clock. k is at most 2,048.
devices: [cuda]
requires: [sglang]
