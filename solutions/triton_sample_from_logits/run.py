from arena.kernels.logits.triton_form import sample_from_logits

run = sample_from_logits
