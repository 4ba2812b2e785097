from .helper import DIMENSION


def run(x):
    return x.softmax(DIMENSION)
