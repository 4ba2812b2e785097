from arena.kernels import top_k_per_row_decode

run = top_k_per_row_decode.using("torch")
