problem: fp8_gemm
description: Takes the first row's scale for all.
