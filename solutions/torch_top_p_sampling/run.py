from arena.kernels import top_p_sampling

run = top_p_sampling.using("torch")
