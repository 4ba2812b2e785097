problem: scaled
author: Kernel arena
devices: cpu
