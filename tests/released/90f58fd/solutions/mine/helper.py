def prepare(factor):
    return min(factor, 2)
