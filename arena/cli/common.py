"""What several commands read from their arguments."""

from argparse import Namespace
from typing import Any

from arena.errors import UsageError
from arena.judge.job import Options

Outcome = tuple[int, dict[str, Any]]  # the exit code, and what --json prints


def options(arguments: Namespace) -> Options:
    return Options(
        workloads=arguments.workload,
        extra=arguments.extra,
        seed=arguments.seed,
        timeout=arguments.timeout,
        compile_timeout=arguments.compile_timeout,
        effort=arguments.effort,
        settings=settings(arguments.set),
    )


def settings(pairs: list[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    for pair in pairs:
        axis, _, value = pair.partition("=")
        try:
            number = int(value)
        except ValueError:
            raise UsageError(f"--set {pair}: expected AXIS=VALUE with a whole number") from None
        if found.setdefault(axis.strip(), number) != number:
            raise UsageError(f"--set {axis}: given twice, with different values")
    return found
