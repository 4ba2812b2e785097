problem: paged_attention
backend: cuda
author: Kernel arena
description: One launch that plans itself from the lengths, and loads pages straight into matrix operands.
devices: [cuda]
requires: [cuda.bindings]
