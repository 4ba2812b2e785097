"""What the backends share: each row's settings, and room for the log-probabilities."""

from typing import Any

import torch
from torch import Tensor


def empty_logprobs(logits: Tensor, num_logprobs: int) -> tuple[Tensor, Tensor, Tensor]:
    """The ids, their log-probabilities, and the ranks."""
    ids = logits.new_empty(logits.shape[0], 1 + num_logprobs, dtype=torch.int64)
    return ids, torch.empty_like(ids, dtype=torch.float32), ids.new_empty(logits.shape[0])


def settings_of_rows(call: Any) -> list[Tensor]:
    """The temperature, min-p, top-k, top-p and seed of each row, on the device."""
    settings = call.temperature, call.min_p, call.top_k, call.top_p, call.seed
    on_device = [values.to(call.logits.device, non_blocking=True) for values in settings]
    return [values.contiguous() if call.slots is None else values[call.slots] for values in on_device]
