from arena.kernels.verification.triton_form import rejection_sampling

run = rejection_sampling
