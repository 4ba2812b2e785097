"""What the three samplers share: their inputs and their cost."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from arena.protocol import Cost

from .rows import cycled, probabilities


def make_inputs(
    rng: Generator,
    *,
    batch_size: int,
    vocab_size: int,
    k: int | str | Sequence[int | str] | None = None,
    p: float | Sequence[float] | None = None,
    rows: str = "llm",
    head: Sequence[float] = (),
    width: int = 0,
    t: float = 1.0,
    padding: int = 0,
    nan_rows: Sequence[int] = (),
) -> dict[str, Tensor]:
    inputs = {"probs": probabilities(rng, batch_size, vocab_size, rows, head, width, t, padding, nan_rows)}
    # Turned at random, so that no row keeps its filters from call to call.
    order = (torch.arange(batch_size) + torch.randint(1 << 30, (), generator=rng)) % max(batch_size, 1)
    if k is not None:
        inputs["top_k"] = cycled(k, batch_size, torch.int32, vocab_size)[order]
    if p is not None:
        inputs["top_p"] = cycled(p, batch_size, torch.float32)[order]
    return inputs


def cost(probs: Tensor, *filters: Tensor) -> Cost:
    return Cost(bytes=probs.nbytes)


def effective_k(top_k: Tensor, vocab_size: int) -> Tensor:
    return top_k.long().where((top_k > 0) & (top_k < vocab_size), vocab_size)


def without_nan(probs: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """A row of NaN may give any token, which is what a tie of all tokens at k = 1 allows."""
    broken = probs[:, 0].isnan()
    return probs.masked_fill(broken[:, None], 1.0), k.masked_fill(broken, 1)


def why_impossible(inputs: dict[str, Tensor], row: int, token: int) -> str | None:
    probs = inputs["probs"][row]
    if not (0 <= token < len(probs) and probs[token] > 0):
        return None
    better = probs > probs[token]
    rank, k = int(better.sum()) + 1, len(probs)
    if "top_k" in inputs:
        k = int(effective_k(inputs["top_k"], len(probs))[row])
    if rank > k or "top_p" not in inputs:
        return f"has rank {rank}, with k = {k}"
    before = float(probs[better].double().sum() / probs.topk(k).values.double().sum())
    return f"has rank {rank}, after {before:.6g} of the mass, with p = {float(inputs['top_p'][row]):.6g}"
