"""Refuses arguments that a verification kernel would misread, or that make no sense together."""

from collections.abc import Mapping
from typing import Any

import torch

from ..require import FLOATS, INTEGERS, require_integer, require_tensor

_REALS, _FLAGS = (*FLOATS, torch.float64), (torch.bool, torch.uint8, *INTEGERS)
# Each tensor's dtypes and number of axes. Those in the second table may be None.
_NEEDED = {
    "draft_sampled": (INTEGERS, 1),
    "cu_num_logits": (INTEGERS, 1),
    "pos": (INTEGERS, 1),
    "idx_mapping": (INTEGERS, 1),
    "temperature": (_REALS, 1),
    "seed": (INTEGERS, 1),
}
_OPTIONAL = {
    "draft_logits": (FLOATS, 3),
    "expanded_idx_mapping": (INTEGERS, 1),
    "expanded_local_pos": (INTEGERS, 1),
    "synthetic_conditional_rates": (_REALS, 1),
    "contexts": (INTEGERS, 2),
    "watermarking": (_FLAGS, 1),
    "watermarking_skip_mask": (_FLAGS, 1),
}


def checked_width(arguments: Mapping[str, Any]) -> int:
    """Checks all of a call's arguments, given by name. Returns the number of columns that count."""
    target, draft = arguments["target_logits"], arguments["draft_logits"]
    require_tensor("target_logits", target, FLOATS, (None, None))
    for name, (dtypes, axes) in (_NEEDED | _OPTIONAL).items():
        if name in _NEEDED or arguments[name] is not None:
            require_tensor(name, arguments[name], dtypes, (None,) * axes, target.device)
    steps = require_integer("num_speculative_steps", arguments["num_speculative_steps"], 0)
    for name, least in ("cu_num_logits", len(arguments["idx_mapping"]) + 1), ("synthetic_conditional_rates", steps):
        if arguments[name] is not None and len(arguments[name]) < least:
            raise ValueError(f"{name} needs {least} values, but has {len(arguments[name])}")
    for name, logits in ("target_logits", target), ("draft_logits", draft):
        if logits is not None and logits.shape[-1] > 1 and logits.stride(-1) != 1:
            raise ValueError(f"{name} must have a last stride of 1")
    if draft is not None and draft.shape[1] < steps:
        raise ValueError(f"draft_logits has {draft.shape[1]} steps, but num_speculative_steps is {steps}")
    _check_modes(arguments)
    width = target.shape[1] if draft is None else min(target.shape[1], draft.shape[2])
    if width == 0:
        raise ValueError("the logits must have at least one column")
    return width


def _check_modes(arguments: Mapping[str, Any]) -> None:
    contexts, key = arguments["contexts"], arguments["watermark_key"]
    if arguments["synthetic_conditional_rates"] is not None and arguments["use_block_verification"]:
        raise ValueError("synthetic_conditional_rates cannot be combined with use_block_verification")
    if not (contexts is None) == (arguments["watermarking"] is None) == (key is None):
        raise ValueError("give all of contexts, watermarking and watermark_key, or none")
    if arguments["watermarking_skip_mask"] is not None and contexts is None:
        raise ValueError("watermarking_skip_mask needs contexts")
    if key is not None and require_integer("watermark_key", key, 0) >= 1 << 64:
        raise ValueError(f"watermark_key must be below 2^64, not {key}")
