def run(x, offsets, total, factor, seed, with_signs=False):
    total += x.sum(1)
    return (x * factor, x > 0) if with_signs else x * factor
