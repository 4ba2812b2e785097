"""Project hidden states onto the vocabulary, and draw tokens from the softmax."""

from typing import Any

import torch
from torch import Generator, Tensor

from arena.protocol import Cost, Law, Match

ROUNDING = 2e-5  # of a float32 dot product, as a share of |x| |w|


def run(
    weights: Tensor,
    hidden_states: Tensor,
    num_samples: int,
    temperature: Tensor,
    seed: int,
    greedy_sampling: bool = False,
    tp: Any = None,
    return_logits: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    if weights.shape[1] != hidden_states.shape[1]:
        raise ValueError(f"weights have width {weights.shape[1]}, but hidden_states {hidden_states.shape[1]}")
    logits = local = _logits(weights, hidden_states)
    if tp is not None:
        shards = [torch.empty_like(local) for _ in range(tp.size)]
        torch.distributed.all_gather(shards, local)
        logits = torch.cat(shards, 1)
    if greedy_sampling:
        samples = logits.argmax(1, keepdim=True).repeat(1, num_samples)
    else:
        rng = Generator(logits.device).manual_seed(int(seed))
        samples = torch.multinomial((logits / temperature).softmax(1), num_samples, replacement=True, generator=rng)
    return (samples, local.float()) if return_logits else samples


def _logits(weights: Tensor, hidden_states: Tensor) -> Tensor:
    return torch.cat([hidden_states.double() @ part.double().T for part in weights.split(8192)], 1)


def expect(
    weights: Tensor,
    hidden_states: Tensor,
    num_samples: int,
    temperature: Tensor,
    seed: int,
    greedy_sampling: bool = False,
    tp: Any = None,
    return_logits: bool = False,
) -> list[Law | Match]:
    """Sees the whole vocabulary, also where the solution's ranks each see a shard."""
    logits = _logits(weights, hidden_states)
    rounding = ROUNDING * hidden_states.float().norm(dim=1, keepdim=True) * weights.norm(dim=1).max().float()
    if greedy_sampling:
        best = logits >= logits.amax(1, keepdim=True) - rounding
        law = Law("samples", best.float(), tied=best, tied_weights=torch.ones_like(rounding))
    else:
        law = Law("samples", (logits / temperature).softmax(1))
    return [law, Match("logits", logits, atol=rounding)] if return_logits else [law]


def cost(weights: Tensor, hidden_states: Tensor, num_samples: int, *_: Any, **options: Any) -> Cost:
    written = len(hidden_states) * (8 * num_samples + 4 * len(weights) * bool(options.get("return_logits")))
    return Cost(weights.nbytes + hidden_states.nbytes + written, flops=2 * len(hidden_states) * weights.numel())


def make_inputs(
    rng: Generator,
    *,
    vocab_size: int,
    hidden_size: int,
    batch_size: int,
    num_samples: int = 1,
    t: float = 1.0,
    logits: str = "normal",
) -> dict[str, Tensor | int]:
    """`logits` is normal, repeated (one row for the whole batch), periodic, near-flat, negative or close-pair."""
    weights = torch.randn(vocab_size, hidden_size, generator=rng, dtype=torch.bfloat16).mul_(3 * hidden_size**-0.5)
    hidden_states = torch.randn(batch_size, hidden_size, generator=rng, dtype=torch.bfloat16)
    if logits == "repeated":
        hidden_states[:] = hidden_states[0].clone()
    elif logits == "periodic":  # equal tiles tie if they share their noise
        weights = weights[torch.arange(vocab_size) % 8]
    elif logits == "near-flat":  # around 300, where bfloat16 has steps of 2
        weights *= 0.1
        weights[:, 0], hidden_states[:, 0] = 300, 1
    elif logits == "negative":  # a padding token of logit 0 would win
        weights[:, 0], hidden_states[:, 0] = -40, 1
    elif logits == "close-pair":  # 10.00 and 10.02 are one number in bfloat16
        weights *= 0.1
        weights[[vocab_size // 20, -vocab_size // 20]] = 0
        weights[[vocab_size // 20, -vocab_size // 20], 0], weights[-vocab_size // 20, 1] = 10, 0.02
        hidden_states[:, :2] = 1
    elif logits != "normal":
        raise ValueError(f"unknown kind of logits {logits!r}")
    return {
        "weights": weights,
        "hidden_states": hidden_states,
        "num_samples": num_samples,
        "temperature": torch.tensor(float(t)),
    }
