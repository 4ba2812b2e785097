"""Keeps a solution out of the memory of the judge and the timer, which a debugger's rights would open to it."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_GET_DUMPABLE, _SET_DUMPABLE, _DROP_FROM_BOUNDS = 3, 4, 24
_CAPABILITY_VERSION, _SYS_PTRACE = 0x20080522, 19


@contextmanager
def untraceable() -> Iterator[None]:
    """Other processes of the same user can then neither trace this one nor open its memory or its files."""
    libc = ctypes.CDLL(None)
    before = libc.prctl(_GET_DUMPABLE)
    libc.prctl(_SET_DUMPABLE, 0)
    try:
        yield
    finally:
        libc.prctl(_SET_DUMPABLE, before)


def give_up_tracing() -> None:
    """For a worker, before any solution loads. Root would keep the right to trace anything."""
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    libc.prctl(_DROP_FROM_BOUNDS, _SYS_PTRACE)
    sets = (ctypes.c_uint32 * 6)()  # effective, permitted and inheritable; and then their upper halves
    if not libc.capget(header, sets):
        sets[:3] = [word & ~(1 << _SYS_PTRACE) for word in sets[:3]]
        libc.capset(header, sets)
    libc.prctl(_SET_DUMPABLE, 1)
