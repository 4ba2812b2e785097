problem: fused_mm_sampling
author: cuBLAS with FlashInfer
description: cuBLAS for the logits, then the faster of FlashInfer's two ways to draw from them.
devices: [cuda]
requires: [flashinfer]
