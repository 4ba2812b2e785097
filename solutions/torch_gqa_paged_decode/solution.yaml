problem: gqa_paged_decode
backend: torch
author: Kernel arena
description: One sequence at a time, in float32. Runs anywhere.
