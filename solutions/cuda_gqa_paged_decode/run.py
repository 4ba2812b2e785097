from arena.kernels import gqa_paged_decode

run = gqa_paged_decode.using("cuda")
