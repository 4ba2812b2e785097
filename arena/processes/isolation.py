"""Calls one of the arena's functions in a worker, so that the code which it runs cannot hang or harm the caller."""

from collections.abc import Callable
from typing import Any, TypeVar, get_type_hints

import msgspec

from arena.outcomes.errors import Fault
from arena.processes.messages import Apply, Ready
from arena.processes.process import ForkServer, WorkerProcess, waited_seconds

ANSWER_BYTES = 64 << 20

Answer = TypeVar("Answer")


class Isolation:
    """Keeps its worker from one call to the next, unless a call fails."""

    def __init__(self, server: ForkServer) -> None:
        self.server = server
        self.worker: WorkerProcess | None = None

    def call(self, seconds: float, function: Callable[..., Answer], *arguments: Any) -> Answer:
        """Arguments and the answer travel as data, by the function's annotations. A failure raises its Fault."""
        worker = self.worker = self.worker or WorkerProcess(self.server)
        try:
            worker.send(Apply(function.__module__, function.__name__, list(arguments)))
            reply = worker.receive(Ready, waited_seconds() + seconds, ANSWER_BYTES)
            return msgspec.convert(reply.answer, get_type_hints(function)["return"])
        except BaseException as error:
            self.close()
            if isinstance(error, Fault):
                error.log = worker.take_log()
            if isinstance(error, TimeoutError):
                raise Fault("timeout", "timeout", f"it did not end within {seconds:g} s") from None
            raise

    def take_log(self) -> str:
        return self.worker.take_log() if self.worker else ""

    def close(self) -> None:
        if self.worker:
            self.worker.stop()
        self.worker = None
