import torch

from . import nvrtc


def run(x, offsets, total, factor, seed, with_signs=False):
    total += x.sum(1)
    y = torch.empty_like(x)
    nvrtc.launch("scale", -(-x.numel() // 128), x, y, x.numel(), factor, THREADS=128)
    return (y, x > 0) if with_signs else y
