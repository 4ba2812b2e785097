from arena.kernels import top_k_top_p_sampling

run = top_k_top_p_sampling.using("triton")
