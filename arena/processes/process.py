"""The judge's end of the fork server and of a worker. Imports no torch, so that the server can start first."""

import contextlib
import ctypes
import gc
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self

from arena.outcomes.errors import Fault
from arena.processes import messages
from arena.processes.messages import MAX_REPLY_BYTES, MAX_TEXT, Failed, Files, Request
from arena.processes.sandbox import Sandbox
from arena.workspace.files import stays_inside

STOP_SECONDS = 30
POLL_SECONDS = 0.25
_PR_SET_PDEATHSIG = 1
# Fresh pages for each large tensor cost more than the arithmetic, and threads that spin starve on a busy machine.
_STEADY_ON_A_CPU = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "GOMP_SPINCOUNT": "3000"}


class _Stopwatch:
    """Counts the seconds that are spent waiting for workers. A gap means that the judge was suspended, or busy."""

    def __init__(self) -> None:
        self.total, self.last, self.lock = 0.0, time.monotonic(), threading.Lock()

    def __call__(self) -> float:
        with self.lock:
            before, self.last = self.last, time.monotonic()
            self.total += min(self.last - before, 2 * POLL_SECONDS)
            return self.total


waited_seconds = _Stopwatch()


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextlib.contextmanager
def importing_torch() -> Iterator[None]:
    """Keeps the garbage collector off torch, which would cost a third of the import and half a second at exit.

    Only at the first import: a later freeze could catch Triton, which then reports leaks as Python exits.
    """
    if first := gc.isenabled() and "torch" not in sys.modules:
        gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
            gc.enable()


class ForkServer:
    """Has a supervisor for each rank, and each of those has one worker at a time."""

    def __init__(self, sandbox: Sandbox | None = None) -> None:
        self.sandbox = sandbox
        self._launch()

    def move_into(self, sandbox: Sandbox) -> None:
        self._end()
        self.sandbox = sandbox
        self._launch()

    def _launch(self) -> None:
        self.supervisors: dict[int, socket.socket] = {}
        self.control, theirs = socket.socketpair()
        program = (
            f"{self.sandbox.restrict() if self.sandbox else ''}import sys; sys.path[:] = {_import_path()!r}\n"
            "from arena.processes.process import importing_torch\n"
            "with importing_torch(): from arena.execute.server import main\n"
            f"main({theirs.fileno()})"
        )
        command = [sys.executable, "-u", "-c", program]
        with theirs:
            if self.sandbox:
                self.process = self.sandbox.start(command, _STEADY_ON_A_CPU, theirs.fileno())
                return
            # Detached from the terminal, so that Ctrl-C reaches only the judge.
            self.process = subprocess.Popen(
                command,
                pass_fds=[theirs.fileno()],
                env=_STEADY_ON_A_CPU | dict(os.environ),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def fork(self, rank: int, channel: int, log: int) -> socket.socket:
        """Returns the socket of the worker's supervisor."""
        if self.process.poll() is not None:
            self._end()
            self._launch()
        with contextlib.suppress(OSError):  # the first reply will say that it has died
            if rank not in self.supervisors:
                self.supervisors[rank], theirs = socket.socketpair()
                self.supervisors[rank].settimeout(STOP_SECONDS)
                with theirs:
                    socket.send_fds(self.control, [b"+"], [theirs.fileno()])
            socket.send_fds(self.supervisors[rank], [b"+"], [channel, log])
        return self.supervisors[rank]

    def stop_worker(self, supervisor: socket.socket) -> int | None:
        """Its exit code, unless it took its supervisor with it."""
        with contextlib.suppress(OSError):
            supervisor.sendall(b"-")
            if answer := supervisor.recv(2):
                return int.from_bytes(answer, signed=True)
        if supervisor in self.supervisors.values():
            self._end()
        return None

    def _end(self) -> None:
        if self.control.fileno() < 0:
            return
        for control in self.control, *self.supervisors.values():
            control.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end()


def _import_path() -> list[str]:
    """A sandbox starts in another folder."""
    return [os.path.abspath(entry) for entry in sys.path]


class WorkerProcess:
    def __init__(self, server: ForkServer, rank: int = 0) -> None:
        self.server: ForkServer | None = server
        self.sandbox = server.sandbox
        if self.sandbox and self.sandbox.expired:
            raise Fault("timeout", "past-limit", f"it passed the sandbox's limit of {self.sandbox.limits.seconds} s")
        self.channel, theirs = socket.socketpair()
        self.channel.settimeout(STOP_SECONDS)
        self.log_pipe, log_end = os.pipe()
        with theirs:
            self.supervisor = server.fork(rank, theirs.fileno(), log_end)
        os.close(log_end)
        os.set_blocking(self.log_pipe, False)
        self.log = bytearray()
        self.files: Files = {}

    def send(self, request: Request) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` will say how it died
            self.channel.sendall(messages.encode(request))

    def receive(self, answer: type, deadline: float, output_bytes: int) -> Any:
        """Anything but the expected answer raises its Fault."""
        try:
            reply = messages.decode(
                lambda size: self._read(size, deadline), answer | Failed, MAX_REPLY_BYTES + output_bytes
            )
        except (EOFError, ConnectionError):
            raise self._death() from None
        except ValueError as error:
            raise Fault("error", "bad-reply", f"its worker sent something that is no reply: {error}") from None
        # The judge will read the files that are named here, and must not reach further than the worker could.
        self.files = {name: own for name, own in reply.files.items() if not self.sandbox or _is_shown(name)}
        if isinstance(reply, Failed):
            raise Fault(reply.status, reply.code, reply.reason, reply.place, reply.traceback)
        return reply

    def release(self, message: bytes, files: list[int], deadline: float) -> None:
        """Starts a staged call, and returns when the worker says that it is over."""
        try:
            socket.send_fds(self.channel, [message], files)
            self._read(1, deadline)
        except (EOFError, ConnectionError):
            raise self._death() from None

    def _read(self, size: int, deadline: float) -> bytearray:
        data = bytearray()
        while len(data) < size:
            first_to_speak([self], deadline)
            if not (chunk := self.channel.recv(min(size - len(data), 1 << 20))):
                raise EOFError
            data += chunk
        return data

    def drain_log(self) -> bool:
        try:
            chunk = os.read(self.log_pipe, 1 << 20)
        except BlockingIOError:
            return True
        self.log += chunk
        del self.log[MAX_TEXT:-MAX_TEXT]
        return bool(chunk)

    def take_log(self) -> str:
        """Both ends of what the solution has printed since the last call of this."""
        if self.server:
            self.drain_log()
        text = messages.clip(self.log.decode(errors="replace"))
        self.log.clear()
        return text

    def _death(self) -> Fault:
        code = self.stop()
        if self.sandbox and self.sandbox.breach:
            reason = f"it passed the sandbox's limit of {self.sandbox.breach}"
            return Fault("timeout" if self.sandbox.expired else "error", "past-limit", reason)
        if code is None:
            return Fault("error", "crashed", "it killed its worker's parent")
        if code >= 0:
            return Fault("error", "exited", f"it exited with code {code}")
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return Fault("error", "crashed", f"it died of signal {-code} ({signal.strsignal(-code)}){hint}")

    def stop(self) -> int | None:
        """Ends the worker and its descendants, if that has not happened yet."""
        server, self.server = self.server, None
        if server is None:
            return None
        try:
            return server.stop_worker(self.supervisor)
        finally:
            self.drain_log()
            self.channel.close()
            os.close(self.log_pipe)


def _is_shown(name: str) -> bool:
    root, _, path = name.partition(":")
    return root in ("solution", "reference", "library", "adapters") and stays_inside(path)


def first_to_speak(workers: Sequence[WorkerProcess], deadline: float) -> WorkerProcess:
    """Drains their logs meanwhile, or a chatty solution would block."""
    channels = {worker.channel.fileno(): worker for worker in workers}
    logs = {worker.log_pipe: worker for worker in workers}
    poller = select.poll()
    for descriptor in channels | logs:
        poller.register(descriptor, select.POLLIN)
    while (left := deadline - waited_seconds()) > 0:
        for descriptor, _ in poller.poll(min(left, POLL_SECONDS) * 1000):
            if descriptor in channels:
                return channels[descriptor]
            if not logs[descriptor].drain_log():
                poller.unregister(descriptor)
    raise TimeoutError
