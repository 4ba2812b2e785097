problem: sample_from_logits
backend: torch
author: Kernel arena
description: Sorts only the ranks that a filter can keep. Runs anywhere.
