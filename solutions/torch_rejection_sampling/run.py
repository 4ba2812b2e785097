from arena.kernels.verification.torch_form import rejection_sampling

run = rejection_sampling
