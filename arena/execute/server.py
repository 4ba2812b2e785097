"""The fork server. It imports torch once, and forks supervisors.

Each of those forks workers or timers, and ends all that they started.
The server runs no tensor operation and never imports triton: a fork would inherit a dead thread pool,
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
from collections.abc import Callable
from functools import partial

import psutil

from arena.execute.timer import Timer
from arena.execute.worker import Worker
from arena.processes import messages
from arena.processes.messages import Failed, Ready, Reply, Request, Stage, StartTimer
from arena.processes.privileges import untraceable
from arena.processes.process import die_with_parent

_PR_SET_CHILD_SUBREAPER = 36


def main(descriptor: int) -> None:
    """All ranks descend from this one process, so that they share its sandbox."""
    control = socket.socket(fileno=descriptor)
    with untraceable(), contextlib.suppress(ConnectionError):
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
        os.dup2(log, sys.stdout.fileno())
        os.dup2(log, sys.stderr.fileno())
        os.close(log)
        os.set_inheritable(channel, False)
        faulthandler.enable()
        _serve(socket.socket(fileno=channel))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _serve(channel: socket.socket) -> None:
    """The first request decides whether this process is a worker or a timer."""
    stream, me, role = channel.makefile("rb"), os.getpid(), None

    def reply_to(work: Callable[[], Reply | None], role: Worker | Timer) -> Reply:
        try:
            reply = work() or Ready()
        except BaseException as error:  # sys.exit too
            reply = role.explain(error)
        if os.getpid() != me:
            os._exit(1)  # the solution forked, and its child fell through to here
        reply.files = role.usage.files() if isinstance(role, Worker) and role.usage else {}
        channel.sendall(messages.encode(reply))
        return reply

    while stream.peek(1):
        request = messages.decode(stream.read, Request, sys.maxsize)
        role = role or (Timer() if isinstance(request, StartTimer) else Worker())
        reply = reply_to(partial(role.answer, request), role)
        if isinstance(request, Stage) and isinstance(role, Worker) and not isinstance(reply, Failed):
            reply_to(partial(role.staging.run_when_released, channel), role)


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
