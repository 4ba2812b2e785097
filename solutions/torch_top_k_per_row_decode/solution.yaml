problem: top_k_per_row_decode
author: Kernel arena
description: torch.topk on masked rows. Runs anywhere.
