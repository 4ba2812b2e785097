"""The fork server. It imports torch once, and forks supervisors. Each forks workers, and ends all that they started.

It runs no tensor operation and never imports triton: a fork would inherit a dead thread pool,
and an interpreter switch that can no longer be set.
"""

import contextlib
import ctypes
import faulthandler
import os
import select
import signal
import socket
import sys
import traceback
from pathlib import Path

import psutil

from arena.execute import worker
from arena.execute.process import die_with_parent

_PR_SET_CHILD_SUBREAPER = 36


def main(descriptor: int) -> None:
    """All ranks descend from this one process, so that they share its sandbox."""
    control = socket.socket(fileno=descriptor)
    with contextlib.suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            if os.fork() == 0:
                control.close()
                _supervise(socket.socket(fileno=descriptors[0]))
            os.close(descriptors[0])
    os._exit(0)


def _supervise(control: socket.socket) -> None:
    """Each byte from the judge starts a worker or stops it. The answer to a stop is the exit code."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that daemons stay our descendants
    with contextlib.suppress(ConnectionError):
        while descriptors := socket.recv_fds(control, 1, 2)[1]:
            pid = os.fork()
            if pid == 0:
                control.close()
                _become_worker(*descriptors)
            for inherited in descriptors:
                os.close(inherited)
            code = _outlast(pid, control)
            control.recv(1)
            control.sendall(code.to_bytes(2, signed=True))
    os._exit(0)


def _become_worker(channel: int, log: int) -> None:
    try:
        die_with_parent()
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # when memory runs out, the judge should survive
        os.dup2(log, sys.stdout.fileno())
        os.dup2(log, sys.stderr.fileno())
        os.close(log)
        os.set_inheritable(channel, False)
        faulthandler.enable()
        worker.serve(socket.socket(fileno=channel))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _outlast(pid: int, control: socket.socket) -> int:
    """Waits until the worker ends, or the judge speaks or dies. Then no descendant is left."""
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if select.select([control], [], [], 0.02)[0]:
            break
    os.kill(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        with contextlib.suppress(ChildProcessError):
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    return code
