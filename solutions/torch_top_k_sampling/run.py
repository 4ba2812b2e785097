from arena.kernels.sampling.torch_form import top_k_sampling

run = top_k_sampling
