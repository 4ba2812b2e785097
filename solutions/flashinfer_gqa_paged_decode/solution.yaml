problem: gqa_paged_decode
author: Kernel arena
description: An adapter to the optional flashinfer package. It plans on every call.
devices: [cuda]
requires: [flashinfer]
