problem: top_p_sampling
author: Kernel arena
description: One launch and one pass. A cluster summarises each row, and one block finishes by rejection.
devices: [cuda]
requires: [cuda.bindings]
