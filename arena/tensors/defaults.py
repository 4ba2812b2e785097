"""Torch's global settings, put back for a while. A solution may change them for itself, but not for its inputs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch


@contextmanager
def torch_defaults() -> Iterator[None]:
    with ExitStack() as changed:

        def pin(current: Any, write: Callable[[Any], Any], *accepted: Any) -> None:
            if current not in accepted:
                write(accepted[0])
                changed.callback(write, current)

        def pin_attribute(owner: Any, name: str, *accepted: Any) -> None:
            pin(getattr(owner, name), partial(setattr, owner, name), *accepted)

        backends: Any = torch.backends
        # The order of a sum follows the threads, and so can MKL's first call of a function (pytorch#188792).
        pin(torch.get_num_threads(), torch.set_num_threads, 1)
        pin(torch.get_default_dtype(), torch.set_default_dtype, torch.float32)
        pin(torch.are_deterministic_algorithms_enabled(), torch._C._set_deterministic_algorithms, False)
        smallest = 5e-324
        pin(smallest * 1.0 == 0, torch.set_flush_denormal, False)
        for device in "cpu", "cuda":
            pin(torch.is_autocast_enabled(device), partial(torch.set_autocast_enabled, device), False)
        for backend in backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv:
            pin_attribute(backend, "fp32_precision", "ieee", "none")
        pin_attribute(backends.mkldnn, "enabled", True)
        pin_attribute(backends.cuda.matmul, "allow_bf16_reduced_precision_reduction", True)
        pin_attribute(backends.cuda.matmul, "allow_fp16_reduced_precision_reduction", True)
        yield
