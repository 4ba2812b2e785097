from arena.kernels.select.cuda_form import top_k_per_row_decode

run = top_k_per_row_decode
