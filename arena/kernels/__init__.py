"""The built-in kernels: one function for each problem, with the problem's signature. docs/library.md is the manual."""

from .attention import gqa_paged_decode, paged_attention
from .logits import sample_from_logits
from .projection import fused_mm_sampling
from .sampling import top_k_sampling, top_k_top_p_sampling, top_p_sampling
from .select import top_k_per_row_decode
from .verification import rejection_sampling

__all__ = [
    "fused_mm_sampling",
    "gqa_paged_decode",
    "paged_attention",
    "rejection_sampling",
    "sample_from_logits",
    "top_k_per_row_decode",
    "top_k_sampling",
    "top_k_top_p_sampling",
    "top_p_sampling",
]
