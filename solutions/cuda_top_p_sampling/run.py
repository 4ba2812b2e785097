from arena.kernels.sampling.cuda_form import top_p_sampling

run = top_p_sampling
