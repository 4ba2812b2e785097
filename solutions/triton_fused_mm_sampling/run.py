from arena.kernels.projection.triton_form import fused_mm_sampling

run = fused_mm_sampling
