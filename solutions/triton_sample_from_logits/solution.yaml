problem: sample_from_logits
backend: triton
author: Kernel arena
description: One program for each row. It races the survivors, and again before a winner that a filter refuses.
requires: [triton]
