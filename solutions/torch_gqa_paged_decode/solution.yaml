problem: gqa_paged_decode
author: Kernel arena
description: One sequence at a time, in float32. Runs anywhere.
