"""Triton kernels over one row, each with the fault or the feature that its name says."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def doubling(x, y, loaded, stored, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    values = tl.load(x + at, at < loaded, 0)
    tl.store(y + at, 2 * values + 0 * tl.sum(values), at < stored)


def double(x, more_loaded=0, more_stored=0):
    y = torch.empty_like(x)
    doubling[(1,)](x, y, len(x) + more_loaded, len(x) + more_stored, 128)
    return y


def loads_past_the_end(x):
    return double(x, more_loaded=1)


def stores_past_the_end(x):
    return double(x, more_stored=1)


@triton.jit
def through_libdevice(x, y, factor, size):
    at = tl.arange(0, 128)
    values = tl.load(x + at, at < size)
    one = libdevice.rsqrt(libdevice.tanh(values * 0) + 1)
    tl.store(y + at, values * one * factor.to(tl.float32), at < size)


def uses_libdevice_and_a_float_argument(x):
    y = torch.empty_like(x)
    through_libdevice[(1,)](x, y, 2.0, len(x))
    return y


@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 256})], key=["size"])
@triton.jit
def accumulating(x, y, size, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.atomic_add(y + at, 2 * tl.load(x + at, at < size), at < size)


def accumulates_while_tuned(x):
    y = torch.zeros_like(x)
    accumulating[(1,)](x, y, len(x))
    return y
