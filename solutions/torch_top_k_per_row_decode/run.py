from arena.kernels.select.torch_form import top_k_per_row_decode

run = top_k_per_row_decode
