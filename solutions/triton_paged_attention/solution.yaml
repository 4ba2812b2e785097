problem: paged_attention
backend: triton
author: Kernel arena
description: Split-KV in equal shares of all visible tokens, then a merge.
requires: [triton]
