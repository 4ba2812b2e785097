from arena.kernels.attention.torch_form import paged_attention

run = paged_attention
