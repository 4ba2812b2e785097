from arena.kernels.attention.triton_form import paged_attention

run = paged_attention
