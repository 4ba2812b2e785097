"""What several commands read from their arguments."""

from argparse import Namespace
from typing import Any

from arena.judge.job import Options
from arena.workspace.settings import parse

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
        sandbox=getattr(arguments, "sandbox", False),
    )


def settings(pairs: list[str]) -> dict[str, Any]:
    return {key: values if values[1:] else values[0] for key, values in parse(pairs).items()}
