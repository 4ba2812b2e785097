"""The judge's end of the fork server and of a worker. Imports no torch, so that the server can start first."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from typing import Any, Self

from arena.errors import Verdict
from arena.execute import messages
from arena.execute.messages import MAX_REPLY_BYTES, MAX_TEXT, Failed, Request

STOP_SECONDS = 30


class ForkServer:
    def __init__(self) -> None:
        self._launch()

    def _launch(self) -> None:
        self.control, theirs = socket.socketpair()
        self.control.settimeout(STOP_SECONDS)
        program = (
            f"import sys; sys.path[:] = {sys.path!r}; from arena.execute.server import main; main({theirs.fileno()})"
        )
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only the judge.
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", program],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def fork(self, channel: int, log: int) -> None:
        socket.send_fds(self.control, [b"+"], [channel, log])

    def stop_worker(self) -> int | None:
        """Its exit code, unless it took the server with it."""
        with contextlib.suppress(OSError):
            self.control.sendall(b"-")
            if answer := self.control.recv(2):
                return int.from_bytes(answer, signed=True)
        self.close()
        self._launch()
        return None

    def close(self) -> None:
        self.control.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class WorkerProcess:
    def __init__(self, server: ForkServer) -> None:
        self.server: ForkServer | None = server
        self.channel, theirs = socket.socketpair()
        self.log_pipe, log_end = os.pipe()
        with theirs:
            server.fork(theirs.fileno(), log_end)
        os.close(log_end)
        os.set_blocking(self.log_pipe, False)
        self.log = bytearray()

    def ask(self, request: Request, answer: type, seconds: float, output_bytes: int = 0) -> Any:
        """Anything but the expected answer raises its Verdict."""
        deadline = time.monotonic() + seconds
        try:
            self.channel.settimeout(min(max(seconds, 0.001), STOP_SECONDS))
            self.channel.sendall(messages.encode(request))
            reply = messages.decode(
                lambda size: self._read(size, deadline), answer | Failed, MAX_REPLY_BYTES + output_bytes
            )
        except (EOFError, ConnectionError):
            raise self._death() from None
        except ValueError as error:
            raise Verdict("error", "bad-reply", f"its worker sent something that is no reply: {error}") from None
        if isinstance(reply, Failed):
            raise Verdict(reply.status, reply.code, reply.reason, reply.place, reply.traceback)
        return reply

    def _read(self, size: int, deadline: float) -> bytearray:
        data = bytearray()
        poller = select.poll()
        poller.register(self.channel, select.POLLIN)
        poller.register(self.log_pipe, select.POLLIN)
        while len(data) < size:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            for descriptor, _ in poller.poll(min(left, 60) * 1000):
                if descriptor == self.log_pipe:
                    if not self._drain_log():
                        poller.unregister(descriptor)
                elif chunk := self.channel.recv(min(size - len(data), 1 << 20)):
                    data += chunk
                else:
                    raise EOFError
        return data

    def _drain_log(self) -> bool:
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
            self._drain_log()
        text = messages.clip(self.log.decode(errors="replace"))
        self.log.clear()
        return text

    def _death(self) -> Verdict:
        code = self.stop()
        if code is None:
            return Verdict("error", "crashed", "it killed its worker's parent")
        if code >= 0:
            return Verdict("error", "exited", f"it exited with code {code}")
        hint = ", as happens when memory runs out" if code == -signal.SIGKILL else ""
        return Verdict("error", "crashed", f"it died of signal {-code} ({signal.strsignal(-code)}){hint}")

    def stop(self) -> int | None:
        """Ends the worker and its descendants, if that has not happened yet."""
        server, self.server = self.server, None
        if server is None:
            return None
        try:
            return server.stop_worker()
        finally:
            self._drain_log()
            self.channel.close()
            os.close(self.log_pipe)
