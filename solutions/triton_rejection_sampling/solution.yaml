problem: rejection_sampling
backend: triton
author: Kernel arena
description: Summarises rows step by step, skipping those after a rejection, and draws from the summaries.
requires: [triton]
