from arena.kernels import top_k_sampling

run = top_k_sampling.using("cuda")
