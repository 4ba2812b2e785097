from arena.kernels.logits.cuda_form import sample_from_logits

run = sample_from_logits
