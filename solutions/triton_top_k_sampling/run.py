from arena.kernels.sampling.triton_form import top_k_sampling

run = top_k_sampling
