from arena.kernels.verification.cuda_form import rejection_sampling

run = rejection_sampling
