from arena.kernels.projection.cuda_form import fused_mm_sampling

run = fused_mm_sampling
