problem: fp8_gemm
description: Scales after the product.
