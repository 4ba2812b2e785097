from arena.kernels import rejection_sampling

run = rejection_sampling.using("cuda")
