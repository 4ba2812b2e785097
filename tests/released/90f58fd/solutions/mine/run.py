from .helper import prepare


def run(x, offsets, total, factor, seed, with_signs=False):
    total += x.sum(1)
    y = x * prepare(factor)
    return (y, x > 0) if with_signs else y
