"""Calls the best form of a problem that can take the arguments: CUDA, else Triton, else PyTorch."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor


def best_form(package: str, problem: str) -> Callable[..., Any]:
    """A form declines by raising NotImplementedError. Each is imported when it is first needed."""

    @cache
    def form(language: str) -> Callable[..., Any]:
        return getattr(import_module(f".{package}.{language}_form", __package__), problem)

    def call(*arguments: Any) -> Any:
        if isinstance(first := arguments[0], Tensor) and first.is_cuda:
            for language in _languages(first.get_device()):
                try:
                    return form(language)(*arguments)
                except Exception as error:
                    # Triton's error goes by its name, so that the CUDA forms need not import Triton.
                    if not isinstance(error, NotImplementedError) and type(error).__name__ != "OutOfResources":
                        raise
        with torch.no_grad():
            return form("torch")(*arguments)

    return call


@cache
def _languages(device: int) -> list[str]:
    if torch.version.hip or torch.cuda.get_device_properties(device).major < 8:
        return []
    return ["cuda", "triton"] if find_spec("triton") else ["cuda"]
