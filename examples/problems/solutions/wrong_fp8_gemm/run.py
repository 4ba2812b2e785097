from torch import Tensor


def run(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor) -> Tensor:
    return (a.float() @ b.float().T * a_scales[0] * b_scales).bfloat16()
