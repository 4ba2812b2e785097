from arena.kernels import paged_attention

run = paged_attention.using("triton")
