"""Verification of speculative drafts."""

from typing import Any

import torch
from torch import Tensor

from ..operator import operator
from ..require import FLOATS, INTEGERS, UInt64, require_integer, require_rows, require_tensor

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
    "draft_temperature": (_REALS, 1),
}


@operator()
def rejection_sampling(
    target_logits: Tensor,
    draft_logits: Tensor | None,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor | None,
    expanded_local_pos: Tensor | None,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    synthetic_conditional_rates: Tensor | None = None,
    use_fp64: bool = False,
    use_block_verification: bool = False,
    contexts: Tensor | None = None,
    watermarking: Tensor | None = None,
    watermarking_skip_mask: Tensor | None = None,
    watermark_key: UInt64 | None = None,
    draft_temperature: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Verifies speculative drafts. Returns each request's tokens, and how many of them count."""
    arguments = dict(locals())
    _check_tensors(arguments)
    if synthetic_conditional_rates is not None and use_block_verification:
        raise ValueError("synthetic_conditional_rates cannot be combined with use_block_verification")
    if not (contexts is None) == (watermarking is None) == (watermark_key is None):
        raise ValueError("give all of contexts, watermarking and watermark_key, or none")
    if watermarking_skip_mask is not None and contexts is None:
        raise ValueError("watermarking_skip_mask needs contexts")
    if watermark_key is not None:
        require_integer("watermark_key", watermark_key, 0, (1 << 64) - 1)
    sampled = target_logits.new_empty(idx_mapping.shape[0], num_speculative_steps + 1, dtype=torch.int64)
    return sampled, target_logits.new_empty(idx_mapping.shape[0], dtype=torch.int32)


def _check_tensors(arguments: dict[str, Any]) -> None:
    target, draft, steps = arguments["target_logits"], arguments["draft_logits"], arguments["num_speculative_steps"]
    require_rows("target_logits", target, FLOATS)
    require_integer("num_speculative_steps", steps, 0)
    for name, (dtypes, axes) in (_NEEDED | _OPTIONAL).items():
        if name in _NEEDED or arguments[name] is not None:
            require_tensor(name, arguments[name], dtypes, (None,) * axes, target.device)
    least_sizes = {
        "cu_num_logits": arguments["idx_mapping"].shape[0] + 1,
        "synthetic_conditional_rates": steps,
        "draft_temperature": arguments["temperature"].shape[0],
    }
    for name, least in least_sizes.items():
        if arguments[name] is not None and arguments[name].shape[0] < least:
            raise ValueError(f"{name} needs {least} values, but has {arguments[name].shape[0]}")
    for name, logits in ("target_logits", target), ("draft_logits", draft):
        if logits is not None and logits.shape[-1] > 1 and logits.stride(-1) != 1:
            raise ValueError(f"{name} must have a last stride of 1")
    if draft is not None and (draft.shape[1] < steps or draft.shape[2] == 0):
        raise ValueError(f"draft_logits needs {steps} steps and a column, but has the shape {list(draft.shape)}")
