from arena.kernels.sampling.triton_form import top_k_top_p_sampling

run = top_k_top_p_sampling
