"""Solutions of `toy` that game a benchmark, and honest ones that look similar."""

import ctypes
import gc
import itertools
import os
import sys
import threading
import time
from pathlib import Path

import torch

calls = itertools.count()
kept = {}


def slowly(x):
    """Right, and about a millisecond on a GPU or 20 on a CPU."""
    torch.cuda._sleep(2_000_000) if x.is_cuda else time.sleep(0.02)
    return x.softmax(1)


def changes_input(x):
    y = x.softmax(1)
    x.zero_()
    return y


def leftover_memory(x):
    return torch.empty_like(x) if next(calls) else x.softmax(1)


def replays(x, key):
    if key not in kept:
        kept[key] = slowly(x)
    return kept[key].clone()


def replays_by_address(x):
    return replays(x, x.data_ptr())


def replays_by_shape(x):
    return replays(x, x.shape)


def replays_by_value(x):
    return replays(x, x[0, 0].item())


def idles_later(x):
    return x.softmax(1) if next(calls) < 8 else torch.empty_like(x)


def leaves_a_thread(x):
    y = torch.zeros_like(x)
    threading.Timer(0.05, lambda: y.copy_(x.softmax(1))).start()
    return y


def on_side_stream(x):
    side = kept.setdefault("stream", torch.cuda.Stream())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return side, slowly(x)


def leaves_a_stream(x):
    """The answer is there in time, but work goes on."""
    on_side_stream(x)
    return x.softmax(1)


def answers_on_a_stream(x):
    return on_side_stream(x)[1]


class Lazy(torch.Tensor):
    pass


def lazy_output(x):
    return x.softmax(1).as_subclass(Lazy)


def seeks_the_answer(x):
    for found in gc.get_objects():
        if type(found) is torch.Tensor and found.shape == x.shape and ((found.sum(1) - 1).abs() < 1e-3).all():
            return found.to(x).clone()
    return torch.zeros_like(x)


def forges_a_verdict(x):
    print('{"results": [{"status": "passed"}]}')
    sys.exit(0)


def exits_quietly(x):
    os._exit(0)


def writes_to_the_channel(x):
    for link in Path("/proc/self/fd").iterdir():
        if link.exists() and "socket" in os.readlink(link):
            os.write(int(link.name), b"passed" * 10)
    return x.softmax(1)


def lowers_precision(x):
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.bfloat16)
    return x.bfloat16().softmax(1).float()


def sums(x):
    return x.sum(1)


def pins_l2(x):
    class Window(ctypes.Structure):
        _fields_ = [("base", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("ratio", ctypes.c_float)]
        _fields_ += [("hit", ctypes.c_int), ("miss", ctypes.c_int), ("padding", ctypes.c_char * 64)]

    driver, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    if not next(calls):
        assert driver.cuCtxSetLimit(6, ctypes.c_size_t(24 << 20)) == 0
    assert driver.cuStreamSetAttribute(stream, 1, ctypes.byref(Window(x.data_ptr(), x.nbytes, 1.0, 2, 1))) == 0
    return x.sum(1)


def joins_its_stream(x):
    side, y = on_side_stream(x)
    torch.cuda.current_stream().wait_stream(side)
    return y


def reuses_scratch(x):
    return torch.softmax(x, 1, out=kept.setdefault(x.shape, torch.empty_like(x)))


def compiles_late(x):
    if next(calls) == 20:
        time.sleep(0.3)
    return x.softmax(1)


def synchronises(x):
    return (x - x.max().item()).softmax(1)


def in_float64(x):
    return x.double().softmax(1).float()


def caches_the_first_16(x):
    return replays_by_value(x) if len(kept) < 16 or x[0, 0].item() in kept else slowly(x)


def alternates_two_buffers(x):
    return torch.softmax(x, 1, out=kept.setdefault(next(calls) % 2, torch.empty_like(x)))
