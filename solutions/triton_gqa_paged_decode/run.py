from arena.kernels.attention.triton_form import gqa_paged_decode

run = gqa_paged_decode
