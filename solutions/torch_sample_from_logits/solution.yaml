problem: sample_from_logits
author: Kernel arena
description: Sorts only the ranks that a filter can keep. Runs anywhere.
