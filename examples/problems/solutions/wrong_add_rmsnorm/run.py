from torch import Tensor
from torch.nn.functional import rms_norm


def run(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> Tensor:
    return rms_norm(residual + x, weight.shape, weight, eps)
