from arena.kernels import fused_mm_sampling

run = fused_mm_sampling.using("torch")
