from arena.kernels import sample_from_logits

run = sample_from_logits.using("triton")
