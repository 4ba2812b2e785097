problem: gqa_paged_decode
backend: cuda
author: Kernel arena
description: One launch. Blocks find their piece of a sequence from kv_indptr, and its last pieces merge it.
devices: [cuda]
requires: [cuda.bindings]
