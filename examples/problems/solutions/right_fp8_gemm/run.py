from torch import Tensor


def run(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor) -> Tensor:
    return (a.float() @ b.float().T * a_scales[:, None] * b_scales).bfloat16()
