from arena.kernels.logits.torch_form import sample_from_logits

run = sample_from_logits
