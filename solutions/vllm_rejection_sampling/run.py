from typing import Any, NamedTuple

from torch import Tensor
from vllm.v1.worker.gpu.spec_decode import rejection_sampler_utils


class Drafts(NamedTuple):
    """The two fields that the kernels read of vLLM's DraftLogitsCache."""

    values: Tensor
    row_mapping: None = None


def run(target_logits: Tensor, draft_logits: Tensor | None, *rest: Any, **options: Any) -> tuple[Tensor, Tensor]:
    drafts = draft_logits if draft_logits is None else Drafts(draft_logits)
    return rejection_sampler_utils.rejection_sample(target_logits, drafts, *rest, **options)
