from torch import Tensor


def run(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Tensor:
    total = x.float() + residual.float()
    residual.copy_(total)
    return (total * (total.square().mean(1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)
