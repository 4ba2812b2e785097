from torch import Tensor

from arena.protocol import Cost


def run(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor) -> Tensor:
    return ((a.float() * a_scales[:, None]) @ (b.float() * b_scales[:, None]).T).bfloat16()


def cost(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor) -> Cost:
    return Cost(bytes=a.nbytes + b.nbytes + 2 * len(a) * len(b), flops=2 * a.numel() * len(b))
