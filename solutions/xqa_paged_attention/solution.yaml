problem: paged_attention
author: FlashInfer XQA
description: FlashInfer's XQA decode kernel, with or without an early launch. It skips a soft cap and a float8 cache.
devices: [cuda]
requires: [flashinfer]
