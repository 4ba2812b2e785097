problem: sample_from_logits
author: vLLM
description: Its seeded path. As in the engine, a step that no row needs is left out.
devices: [cuda]
requires: [vllm]
