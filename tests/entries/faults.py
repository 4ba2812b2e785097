"""Solutions of `toy` that go wrong on its large workload only."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch


def on_large(fault):
    def run(x):
        if len(x) == 64:
            fault(x)
        return x.softmax(1)

    return run


@on_large
def raises(x):
    print("about to divide")
    return 1 / 0


@on_large
def segfaults(x):
    ctypes.string_at(0)


@on_large
def hangs(x):
    time.sleep(600)


@on_large
def exits(x):
    os._exit(7)


@on_large
def floods(x):
    sys.stdout.write("x" * (50 << 20))
    raise RuntimeError("y" * (5 << 20))


@on_large
def runs_out_of_memory(x):
    torch.empty(1 << 40, device=x.device) if x.is_cuda else bytearray(1 << 60)


@on_large
def is_killed(x):
    os.kill(os.getpid(), signal.SIGKILL)


@on_large
def kills_its_parent(x):
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


@on_large
def corrupts_the_context(x):
    x[torch.tensor([10**9], device=x.device)].sum().item()


@on_large
def leaves_a_daemon(x):
    command = f"sleep 600 & echo $! > '{Path(__file__).parent}/.pid'"
    subprocess.run(command, shell=True, start_new_session=True, check=True)
    raise RuntimeError
