from arena.kernels.sampling.torch_form import top_p_sampling

run = top_p_sampling
