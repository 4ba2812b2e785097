problem: gqa_paged_decode
author: Kernel arena
description: One launch. Each warp streams an equal share of all tokens, and a sequence's last block merges it.
devices: [cuda]
requires: [cuda.bindings]
