"""Serves with our kernels inside vLLM: `vllm serve MODEL --worker-cls arena.vllm.Worker`. docs/vllm.md is the manual.

Nothing here runs, and vLLM is not imported, until `Worker` is named.
"""

from typing import Any

from arena.vllm.choices import require_tested


def __getattr__(name: str) -> Any:
    if name != "Worker":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import vllm

    require_tested(vllm.__version__)
    from arena.vllm.worker import Worker

    return Worker
