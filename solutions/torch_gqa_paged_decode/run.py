from arena.kernels.attention.torch_form import gqa_paged_decode

run = gqa_paged_decode
