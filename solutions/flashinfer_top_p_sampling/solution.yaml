problem: top_p_sampling
author: Kernel arena
description: An adapter to the optional flashinfer package.
devices: [cuda]
requires: [flashinfer]
