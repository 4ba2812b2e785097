problem: sample_from_logits
backend: cuda
author: Kernel arena
description: One launch for any mix of rows. A cluster summarises each row, and one block finishes by sorting a shortlist or by branch and bound.
devices: [cuda]
requires: [cuda.bindings]
