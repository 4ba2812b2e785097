"""Runs a generator in a process of its own, so that its crash, its hang and its memory stay there."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from arena.outcomes.errors import ArenaError, HarnessError
from arena.processes.process import die_with_parent

Item = TypeVar("Item")

SPAWN = multiprocessing.get_context("spawn")  # a fork would inherit CUDA and locks
POLL_SECONDS = 0.5


def in_children(
    generate: Callable[..., Iterable[Item]], calls: Sequence[Sequence[Any]], wanted: Callable[[], bool] = lambda: True
) -> Iterator[Item]:
    """One child for each list of arguments. Yields their items as they come, for as long as they are `wanted`."""
    children: dict[Any, Any] = {}
    try:
        for arguments in calls:
            ours, theirs = SPAWN.Pipe(duplex=False)
            with theirs:
                (child := SPAWN.Process(target=_send_all, args=(theirs, generate, *arguments))).start()
            children[ours] = child
        while children and wanted():
            for pipe in wait(children, POLL_SECONDS):
                yield from _receive(pipe, children)
    finally:
        for child in children.values():
            child.kill()
            child.join()


def _receive(pipe: Any, children: dict[Any, Any]) -> Iterator[Any]:
    try:
        message = pipe.recv()
    except EOFError:
        children[pipe].join()
        raise HarnessError(f"a process of the arena ended with code {children[pipe].exitcode}") from None
    if isinstance(message, ArenaError):
        raise message
    if message is None:
        (child := children.pop(pipe)).kill()  # Python's own exit takes a second with torch loaded
        child.join()
    else:
        yield message


def _send_all(pipe: Connection, generate: Callable[..., Iterable[Any]], *arguments: Any) -> None:
    die_with_parent()
    os.setsid()  # Ctrl-C is for the parent
    try:
        for item in generate(*arguments):
            pipe.send(item)
        pipe.send(None)
    except ArenaError as error:
        pipe.send(error)
