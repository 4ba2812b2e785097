problem: paged_attention
backend: torch
author: Kernel arena
description: One request at a time, in float32. Runs anywhere.
