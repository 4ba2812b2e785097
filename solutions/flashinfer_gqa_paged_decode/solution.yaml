problem: gqa_paged_decode
author: FlashInfer
description: Its tensor-core decode kernel, planned outside the clock.
devices: [cuda]
requires: [flashinfer]
