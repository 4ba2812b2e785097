from arena.kernels.projection.torch_form import fused_mm_sampling

run = fused_mm_sampling
