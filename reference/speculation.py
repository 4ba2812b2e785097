"""Batches of speculative-decoding requests."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from .rows import cycled, logits, padded


def make_inputs(
    rng: Generator,
    *,
    num_requests: int,
    vocab_size: int,
    num_speculative_steps: int = 3,
    num_slots: int = 0,
    draft_vocab_size: int = 0,
    spare_draft_columns: int = 0,
    drafts: Sequence[int] = (),
    placeholders: Sequence[int] = (0,),
    t: float | Sequence[float] = 1.0,
    draft_t: Sequence[float] = (),
    rows: str = "llm",
    noise: float = 0.5,
    onehot: bool = False,
    top_k: int = 0,
    rates: Sequence[float] = (),
    context_width: int = 0,
    skips: bool = False,
    dtype: str = "float32",
    other_integers: bool = False,
    padding: int = 0,
    nan_requests: Sequence[int] = (),
) -> dict[str, Any]:
    """The drafter sees the target's logits plus `noise` times N. With `onehot` it takes their argmax and hides them.

    `placeholders` says which draft of each request is -1, or 0 for none. `top_k` masks the target alone.
    """
    steps, num_slots = num_speculative_steps, max(num_slots, num_requests)
    width = draft_vocab_size or max(vocab_size + spare_draft_columns, 1)
    shared = min(width, vocab_size)
    slots = torch.randperm(num_slots, generator=rng)[:num_requests]
    temperature = torch.full((num_slots,), 3.0).index_put_((slots,), cycled(t, num_requests, torch.float32))
    divisor = temperature[slots].where(temperature[slots] > 0, 1)[:, None, None]
    draft_temperature, draft_divisor = None, divisor
    if draft_t:
        draft_temperature = temperature.index_put((slots,), cycled(draft_t, num_requests, torch.float32))
        draft_temperature = draft_temperature.where(draft_temperature > 0, temperature)
        draft_divisor = draft_temperature[slots].where(temperature[slots] > 0, 1)[:, None, None]

    target = logits(rng, rows, num_requests * (steps + 1), vocab_size).unflatten(0, (num_requests, -1))
    draft_logits = torch.randn(num_slots, steps, width, generator=rng).mul_(noise)
    draft_logits[slots, :, :shared] += target[:, :-1, :shared]
    draft_logits = draft_logits.to(getattr(torch, dtype))
    scores = draft_logits[slots, :, :shared].float().div_(draft_divisor)
    if not onehot:
        scores -= torch.empty_like(scores).exponential_(generator=rng).log_() * (temperature[slots, None, None] > 0)
    tokens = torch.cat([torch.randint(shared, (num_requests, 1), generator=rng), scores.argmax(2)], 1)
    step = torch.arange(steps + 1).expand(num_requests, -1)
    tokens[(step == cycled(placeholders, num_requests, torch.int64)[:, None]) & (step > 0)] = -1

    target /= divisor
    if top_k:
        target[target < target[..., :shared].topk(min(top_k, shared)).values[..., -1:]] = -torch.inf
    target[[request for request in nan_requests if request < num_requests]] = torch.nan
    counts = cycled(drafts or steps, num_requests, torch.int64)
    counts[:-1] = counts[torch.randperm(num_requests - 1, generator=rng)]  # the last stays: past it, the inputs end
    used = step <= counts[:, None]
    positions = (torch.randint(4096, (num_requests, 1), generator=rng) + step)[used]
    inputs = {
        "target_logits": padded(target[used].to(draft_logits.dtype), padding, 99.0),
        "draft_logits": None if onehot else padded(draft_logits, padding, 99.0),
        "draft_sampled": tokens[used] if other_integers else tokens[used].int(),
        "cu_num_logits": torch.nn.functional.pad(used.sum(1).cumsum(0), (1, 0)).int(),
        "pos": positions.int() if other_integers else positions,
        "idx_mapping": slots.int(),
        "expanded_idx_mapping": slots[:, None].expand_as(used)[used].int(),
        "expanded_local_pos": step[used].int(),
        "temperature": temperature,
        "seed": torch.randint(-(1 << 62), 1 << 62, (num_slots,), generator=rng),
        "num_speculative_steps": steps,
        "synthetic_conditional_rates": torch.tensor(rates, dtype=torch.float32) if rates else None,
        "draft_temperature": draft_temperature,
    }
    return inputs | (_watermark(rng, int(used.sum()), num_slots, context_width, skips) if context_width else {})


def _watermark(rng: Generator, num_rows: int, num_slots: int, width: int, skips: bool) -> dict[str, Tensor | None]:
    contexts = torch.randint(100_000, (width, num_rows), generator=rng, dtype=torch.int64 if skips else torch.int32).T
    contexts[::3, 0] = -1
    return {
        "contexts": contexts,
        "watermarking": torch.arange(num_slots) % 4 != 3,
        "watermarking_skip_mask": (torch.rand(num_rows, 2, generator=rng) < 0.3)[:, 0] if skips else None,
    }


def advance(inputs: dict[str, Any], outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    """A decoder moves each request on by the tokens that it emitted, and keeps its seed."""
    rows = inputs["cu_num_logits"].diff()
    return {"pos": inputs["pos"] + outputs["num_sampled"].repeat_interleave(rows, output_size=len(inputs["pos"]))}


def select(inputs: dict[str, Any], requests: Tensor) -> dict[str, Tensor]:
    """A batch of these requests alone, each in a new slot."""
    bounds, slots = inputs["cu_num_logits"].tolist(), inputs["idx_mapping"][requests].long()
    rows = torch.cat([torch.arange(bounds[r], bounds[r + 1]) for r in requests.tolist()])
    counts, new_slots = inputs["cu_num_logits"].diff()[requests], torch.arange(len(requests), dtype=torch.int32)
    per_row = "target_logits", "draft_sampled", "pos", "expanded_local_pos", "contexts", "watermarking_skip_mask"
    per_slot = "draft_logits", "temperature", "draft_temperature", "seed", "watermarking"
    chosen = dict.fromkeys(per_row, rows) | dict.fromkeys(per_slot, slots)
    return {name: inputs[name][indices] for name, indices in chosen.items() if inputs[name] is not None} | {
        "cu_num_logits": torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int(),
        "idx_mapping": new_slots,
        "expanded_idx_mapping": new_slots.repeat_interleave(counts),
    }
