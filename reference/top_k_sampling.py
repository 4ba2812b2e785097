"""Draw one token from the k most probable of each row."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from arena.protocol import Cost, Law


def run(probs: Tensor, top_k: Tensor) -> Tensor:
    samples = []
    for row, k in zip(probs.nan_to_num(1.0), _effective(top_k, probs.shape[1]).tolist(), strict=True):
        kept, tokens = row.topk(k, sorted=False)
        samples.append(tokens[torch.multinomial(kept.double(), 1)])
    return torch.cat(samples)


def expect(probs: Tensor, top_k: Tensor) -> Law:
    vocab_size = probs.shape[1]
    k = _effective(top_k, vocab_size)
    # A row of NaN may give any token, which is what a tie of all tokens at k = 1 allows.
    broken = probs[:, 0].isnan()
    probs, k = probs.masked_fill(broken[:, None], 1.0), k.masked_fill(broken, 1)
    cut = torch.zeros_like(probs[:, :1])
    for size in k[k < vocab_size].unique().tolist():
        cut[k == size] = probs[k == size].topk(size, sorted=False).values.amin(1, keepdim=True)
    at_cut = probs == cut
    ties, room = at_cut.sum(1), k - (probs > cut).sum(1)
    exactly_k_or_all_ties = torch.stack([room, ties], 1) * cut.double()
    tied = at_cut & (ties > room)[:, None]
    return Law("samples", probs.masked_fill_(probs < cut, 0), tied=tied, tied_weights=exactly_k_or_all_ties)


def cost(probs: Tensor, top_k: Tensor) -> Cost:
    return Cost(bytes=probs.nbytes)


def _effective(top_k: Tensor, vocab_size: int) -> Tensor:
    return top_k.long().where((top_k > 0) & (top_k < vocab_size), vocab_size)


def make_inputs(
    rng: Generator,
    *,
    batch_size: int,
    vocab_size: int,
    k: int | str | Sequence[int | str],
    rows: str = "llm",
    head: Sequence[float] = (),
    width: int = 0,
    padding: int = 0,
    nan_rows: Sequence[int] = (),
) -> dict[str, Tensor]:
    if head or rows == "ramp":
        # Nearly equal steps put real mass on ranks k and k + 1.
        values = torch.tensor(head) if head else torch.linspace(1.25, 1, width)
        probs = _scattered(rng, values[:vocab_size], vocab_size).repeat(batch_size, 1)
    else:
        probs = _logits(rng, rows, batch_size, vocab_size).softmax(1)
    probs[[row for row in nan_rows if row < batch_size]] = torch.nan
    if padding:
        # The padding would win any draw that it entered.
        probs = torch.nn.functional.pad(probs, (padding, padding), value=9.0)[:, padding:-padding]
    named = {"V-1": vocab_size - 1, "V": vocab_size, "V+1": vocab_size + 1}
    cycle = [named[size] if isinstance(size, str) else size for size in ([k] if isinstance(k, int | str) else k)]
    return {"probs": probs, "top_k": torch.tensor(cycle, dtype=torch.int32)[torch.arange(batch_size) % len(cycle)]}


def _logits(rng: Generator, rows: str, batch_size: int, vocab_size: int) -> Tensor:
    if rows == "repeated":
        return _logits(rng, "llm", 1, vocab_size).expand(batch_size, -1)
    normal = torch.randn(batch_size, vocab_size, generator=rng)
    if rows in ("llm", "sorted"):
        # Like a language model's: a few likely tokens, mostly of low id, and ties from bfloat16.
        logits = normal.mul_(4.5).add_(15 - 1.4 * torch.log(torch.arange(vocab_size) + 100.0)).bfloat16().float()
        return logits.sort(descending=True).values if rows == "sorted" else logits
    return normal.mul_({"flat": 1.0, "near-flat": 0.01, "constant": 0.0}[rows])


def _scattered(rng: Generator, values: Tensor, vocab_size: int) -> Tensor:
    """A row with these probabilities and zeros elsewhere. The two largest get the last and the first id."""
    inner = torch.randperm(max(vocab_size - 2, 0), generator=rng) + 1
    tokens = torch.cat([torch.tensor([vocab_size - 1, 0]), inner])[: len(values)]
    return torch.zeros(vocab_size).index_put_((tokens,), values / values.sum())
