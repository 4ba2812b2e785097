problem: top_k_per_row_decode
backend: torch
author: Kernel arena
description: torch.topk on masked rows. Runs anywhere.
