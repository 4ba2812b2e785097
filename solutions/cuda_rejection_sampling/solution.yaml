problem: rejection_sampling
author: Kernel arena
description: One launch. A cluster takes a request step by step, and stops reading at a rejection.
devices: [cuda]
requires: [cuda.bindings]
