problem: paged_attention
author: FlashInfer
description: Its tensor-core decode kernel, planned outside the clock. One new token, with no window, sinks or float8.
devices: [cuda]
requires: [flashinfer]
