"""vLLM's rejection sampler, with the verification in one launch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy
import torch
from torch import Tensor
from vllm.v1.worker.gpu.spec_decode import rejection_sampler as stock

from arena import kernels
from arena.vllm import choices


class RejectionSampler(stock.RejectionSampler):
    def _verify(
        self,
        logits: Tensor,
        draft_logits: Any,
        draft_sampled: Tensor,
        pos: Tensor,
        cu_num_logits: Tensor,
        idx_mapping: Tensor,
        idx_mapping_np: numpy.ndarray,
        expanded_idx_mapping: Tensor,
        expanded_local_pos: Tensor,
        seq_lens_upper_bound_np: numpy.ndarray,
    ) -> tuple[Tensor, Tensor, Tensor]:
        states = self.sampler.sampling_states
        if not choices.verifies(states.temperature.np[idx_mapping_np], states.seeds_set[idx_mapping_np]):
            drafts = draft_logits, draft_sampled, pos, cu_num_logits, idx_mapping, idx_mapping_np
            return super()._verify(logits, *drafts, expanded_idx_mapping, expanded_local_pos, seq_lens_upper_bound_np)
        slots, rows = (expanded_idx_mapping, idx_mapping, idx_mapping_np), (pos, draft_sampled, expanded_local_pos)
        processed = self.sampler.apply_sampling_params(logits, *slots, *rows, seq_lens_upper_bound_np)
        verify = self._with_settings(kernels.rejection_sampling, draft_logits)
        return processed, *verify(processed, draft_sampled, cu_num_logits, pos, idx_mapping)

    def variants(self, dtype: torch.dtype, draft_logits: Any) -> Iterator[Any]:
        """Functions that together compile all that a step can need."""
        states, steps = self.sampler.sampling_states, self.num_speculative_steps + 1
        plan = self._with_settings(kernels.rejection_sampling.backend_for, draft_logits)
        for each in dtype, torch.float32:
            row = torch.empty(1, states.vocab_size, dtype=each, device="cuda")
            for requests in range(1, states.max_num_reqs + 1):
                ids = row.new_zeros(requests * steps + 1, dtype=torch.int64)
                yield partial(plan, row.expand(requests * steps, -1), ids, ids.int(), ids, ids[:requests])

    def _with_settings(self, function: Any, draft_logits: Any) -> Any:
        states, draft = self.sampler.sampling_states, None if draft_logits is None else draft_logits.values
        settings = (
            states.temperature.gpu,
            states.seeds.gpu,
            self.num_speculative_steps,
            self.synthetic_conditional_rates,
        )
        rules = {
            "use_block_verification": self.use_block_verification,
            "draft_temperature": states.draft_temperature.gpu,
        }
        return lambda target, *requests: function(target, draft, *requests, None, None, *settings, **rules)
