"""A serving engine's sampler. The noise is specified, so every single token is checked."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from arena.protocol import Cost, Match, Predicate

from . import rows as kinds
from .ranks import Ranking, gumbel


def run(
    logits: Tensor,
    temperature: Tensor,
    min_p: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    seed: Tensor,
    pos: Tensor,
    allowed: Tensor | None = None,
    num_logprobs: int | None = None,
    slots: Tensor | None = None,
) -> Tensor | tuple[Tensor, Tensor, Tensor, Tensor]:
    temperature, min_p, top_k, top_p, seed = _of_rows(slots, temperature, min_p, top_k, top_p, seed)
    raw = _raw(logits, allowed)
    ordered, ids = raw.sort(descending=True, stable=True)
    ranks, t, p = torch.arange(raw.shape[1], device=raw.device), temperature[:, None], top_p[:, None]
    x = (ordered.double() - ordered[:, :1]) / t
    kept = (t > 0) & (x >= min_p[:, None].log()) & ((ranks < top_k[:, None]) | (top_k[:, None] <= 0))
    probs = x.masked_fill(~kept, -torch.inf).softmax(1)
    kept &= (probs.cumsum(1) - probs < p) | (p >= 1)
    scores = (x + gumbel(seed, pos, ids)[0]).masked_fill(~kept, -torch.inf)
    tokens = ids.gather(1, scores.argmax(1, keepdim=True))  # the first rank, if no other stays
    if num_logprobs is None:
        return tokens[:, 0]
    shown = torch.cat([tokens, ids[:, :num_logprobs]], 1)
    return tokens[:, 0], shown, raw.log_softmax(1).gather(1, shown), (raw >= raw.gather(1, tokens)).sum(1)


def _of_rows(slots: Tensor | None, *settings: Tensor) -> list[Tensor]:
    return [values if slots is None else values[slots] for values in settings]


def _raw(logits: Tensor, allowed: Tensor | None) -> Tensor:
    if allowed is None:
        return logits.float()
    ids = torch.arange(logits.shape[1], device=logits.device)
    return logits.float().masked_fill((allowed[:, ids // 32] >> ids % 32) & 1 == 0, -torch.inf)


def expect(
    logits: Tensor,
    temperature: Tensor,
    min_p: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    seed: Tensor,
    pos: Tensor,
    allowed: Tensor | None = None,
    num_logprobs: int | None = None,
    slots: Tensor | None = None,
) -> list[Match | Predicate]:
    temperature, min_p, top_k, top_p, seed = _of_rows(slots, temperature, min_p, top_k, top_p, seed)
    raw = _raw(logits, allowed)
    free = raw.isnan().any(1) | (raw.amax(1) == -torch.inf)  # such a row may give any ids
    raw = raw.masked_fill(free[:, None], 0)

    def tokens(tokens: Tensor) -> bool:
        _require_ids("tokens", tokens, raw)
        at_once = max((1 << 25 if raw.is_cuda else 1 << 17) // raw.shape[1], 1)  # rows; a CPU keeps these in its cache
        for first in range(0, len(raw), at_once):
            rows = slice(first, first + at_once)
            ranking = Ranking(raw[rows], temperature[rows], min_p[rows], top_k[rows], top_p[rows])
            for row, reason in ranking.wrong_tokens(tokens[rows], seed[rows], pos[rows], ~free[rows]):
                raise ValueError(f"tokens[{first + row}] = {int(tokens[first + row])} {reason}")
        return True

    def best_logits(tokens: Tensor, logprob_ids: Tensor) -> Tensor:
        _require_ids("logprob_ids", logprob_ids, raw)
        repeats = (logprob_ids[:, 1:].sort().values.diff() == 0).any(1)
        for row in (((logprob_ids[:, 0] != tokens) | repeats) & ~free).nonzero()[:1, 0].tolist():
            raise ValueError(f"logprob_ids[{row}] = {logprob_ids[row].tolist()} must be the token, then distinct ids")
        return raw.gather(1, logprob_ids[:, 1:])

    def logprobs(logprob_ids: Tensor, logprobs: Tensor) -> Tensor:
        exact = raw.double().log_softmax(1).gather(1, logprob_ids)
        rounding = 1e-4 + 1e-6 * (exact.abs() + raw.amax(1, keepdim=True).abs())
        return (logprobs == exact) | (exact.isfinite() & ((logprobs - exact).abs() <= rounding)) | free[:, None]

    def ranks(tokens: Tensor, ranks: Tensor) -> Tensor:
        return (ranks == (raw >= raw.gather(1, tokens[:, None])).sum(1)) | free

    if num_logprobs is None:
        return [Predicate(tokens)]
    return [
        Match(best_logits, raw.topk(num_logprobs).values, atol=0, rtol=0),
        Predicate(tokens),
        Predicate(logprobs, "must be the log-softmax of the masked logits at that id, to within 1e-4"),
        Predicate(ranks, "must count the masked logits that are at least the token's"),
    ]


def _require_ids(name: str, ids: Tensor, raw: Tensor) -> None:
    for place in ((ids < 0) | (ids >= raw.shape[1])).nonzero()[:1].tolist():
        raise ValueError(f"{name}{place} = {int(ids[tuple(place)])} is no id of the {raw.shape[1]} tokens")


def cost(logits: Tensor, *_: Tensor, **__: Any) -> Cost:
    return Cost(bytes=logits.nbytes)


def make_inputs(
    rng: Generator,
    *,
    batch_size: int,
    vocab_size: int,
    t: float | Sequence[float] = 1.0,
    least_p: float | Sequence[float] = 0.0,
    k: int | str | Sequence[int | str] = 0,
    p: float | Sequence[float] = 1.0,
    n: int = -1,
    rows: str = "llm",
    shift: float = 0.0,
    dtype: str = "bfloat16",
    allowed_share: float | Sequence[float] = (),
    masked: bool = False,
    padding: int = 0,
    free_rows: bool = False,
    num_slots: int = 0,
    aimed: bool = False,
) -> dict[str, Any]:
    """Lists cycle through the rows. `least_p` is min_p, and `n` is num_logprobs, or -1 for none."""
    logits = (kinds.logits(rng, rows, batch_size, vocab_size) + shift).to(getattr(torch, dtype))
    order = (torch.arange(batch_size) + torch.randint(1 << 30, (), generator=rng)) % batch_size
    allowed = None
    if masked:
        shares = kinds.cycled(allowed_share or 0.5, batch_size, torch.float32)[order, None]
        bits = torch.rand(batch_size, -(-vocab_size // 32) * 32, generator=rng) < shares
        bits[:, vocab_size:] = True  # spare bits must not matter
        finite = torch.rand(logits.shape, generator=rng).masked_fill(logits.isinf(), -1).argmax(1, keepdim=True)
        bits.scatter_(1, finite, True)
        allowed = (bits.unflatten(1, (-1, 32)).long() << torch.arange(32)).sum(2).int()
    if free_rows:
        logits[0], logits[1], logits[2, ::3] = torch.nan, -torch.inf, torch.nan
    entries, slots = num_slots or batch_size, None
    if num_slots:
        slots = torch.randperm(num_slots, generator=rng)[torch.arange(batch_size) % num_slots].int()
    turns = torch.arange(num_slots) if num_slots else order
    inputs = {
        "logits": kinds.padded(logits, padding, 999.0),
        "temperature": kinds.cycled(t, entries, torch.float32)[turns],
        "min_p": kinds.cycled(least_p, entries, torch.float32)[turns],
        "top_k": kinds.cycled(k, entries, torch.int32, vocab_size)[turns],
        "top_p": kinds.cycled(p, entries, torch.float32)[turns],
        "seed": torch.randint(-(1 << 62), 1 << 62, (entries,), generator=rng),
        "pos": torch.randint(1 << 17, (batch_size,), generator=rng) + (order % 8 == 7) * (5 << 31),
        "allowed": allowed,
        "num_logprobs": None if n < 0 else min(n, vocab_size),
        "slots": slots,
    }
    return inputs | _aimed_at_the_ends(rng, inputs) if aimed else inputs


def _aimed_at_the_ends(rng: Generator, inputs: dict[str, Any]) -> dict[str, Any]:
    """Gives one token of each row a hash that random seeds meet once in millions, and a logit at which that decides.

    A leader must win with the least noise, an outsider with the most, and one still further behind must not.
    """
    logits, seeds = inputs["logits"], []
    for row, (seed, pos) in enumerate(zip(inputs["seed"].tolist(), inputs["pos"].tolist(), strict=True)):
        wanted_hash, lead = [((1 << 32) - 1 - row, 20), (row, -10), (0, -30)][row % 3]
        token = int(torch.randint(logits.shape[1], (), generator=rng))
        logits[row, token] = logits[row].max() + lead
        seeds.append(seed >> 32 << 32 | _first_word_for(wanted_hash, [seed >> 32, pos, token]))
    return {"seed": torch.tensor(seeds)}


def _first_word_for(wanted_hash: int, later_words: list[int]) -> int:
    """Runs MurmurHash3 of four words backward."""
    size = 1 << 32

    def turned(word: int, by: int) -> int:
        return (word % size << by | word % size >> 32 - by) % size

    def divided(word: int, factor: int) -> int:
        return word * pow(factor, -1, size) % size

    state = divided(wanted_hash ^ wanted_hash >> 16, 0xC2B2AE35)
    state = divided(state ^ state >> 13 ^ state >> 26, 0x85EBCA6B)
    state ^= state >> 16 ^ 16
    for word in reversed(later_words):
        state = turned(divided(state - 0xE6546B64, 5), 19) ^ turned(word * 0xCC9E2D51, 15) * 0x1B873593 % size
    return divided(turned(divided(turned(divided(state - 0xE6546B64, 5), 19), 0x1B873593), 17), 0xCC9E2D51)
