from arena.kernels.attention.cuda_form import gqa_paged_decode

run = gqa_paged_decode
