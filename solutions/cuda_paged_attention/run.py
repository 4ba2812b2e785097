from arena.kernels.attention.cuda_form import paged_attention

run = paged_attention
