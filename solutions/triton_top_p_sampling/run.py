from arena.kernels.sampling.triton_form import top_p_sampling

run = top_p_sampling
