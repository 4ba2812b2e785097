problem: rejection_sampling
backend: cuda
author: Kernel arena
description: One launch. It stops reading at a rejection, and accepts a draft from a small part of its row.
devices: [cuda]
requires: [cuda.bindings]
