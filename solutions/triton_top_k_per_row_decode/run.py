from arena.kernels.select.triton_form import top_k_per_row_decode

run = top_k_per_row_decode
