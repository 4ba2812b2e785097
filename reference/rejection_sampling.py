"""Speculative-decoding verification, as the exact law of (accepted drafts, final token)."""

from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from arena.protocol import Cost, Law

from . import watermark
from .speculation import advance, make_inputs, select

__all__ = ["advance", "cost", "expect", "make_inputs", "run", "select"]

# Probabilities this close may compare either way in float32. What that allows gets a weight too small to test.
ROUNDING, TRACE = 1e-4, 1e-7


class Request(NamedTuple):
    drafts: list[int]
    target: Tensor  # logits [n + 1, V]
    draft: Tensor | None  # logits [n, V']
    temperature: float
    draft_temperature: float
    rates: Tensor | None
    block: bool
    keyed_noise: dict[int, Tensor]  # for the watermarked steps
    noise_key: tuple[int, int]


def requests(
    target_logits: Tensor,
    draft_logits: Tensor | None,
    draft_sampled: Tensor,
    cu_num_logits: Tensor,
    pos: Tensor,
    idx_mapping: Tensor,
    expanded_idx_mapping: Tensor,
    expanded_local_pos: Tensor,
    temperature: Tensor,
    seed: Tensor,
    num_speculative_steps: int,
    synthetic_conditional_rates: Tensor | None = None,
    use_fp64: bool = False,
    use_block_verification: bool = False,
    contexts: Tensor | None = None,
    watermarking: Tensor | None = None,
    watermarking_skip_mask: Tensor | None = None,
    watermark_key: int | None = None,
    draft_temperature: Tensor | None = None,
) -> Iterator[Request]:
    if synthetic_conditional_rates is not None and use_block_verification:
        raise ValueError("synthetic rates and block verification exclude each other")
    if len({contexts is None, watermarking is None, watermark_key is None}) > 1:
        raise ValueError("contexts, watermarking and watermark_key go together")
    if watermarking_skip_mask is not None and contexts is None:
        raise ValueError("watermarking_skip_mask needs contexts")
    width = target_logits.shape[1]
    draft_temperatures = (temperature if draft_temperature is None else draft_temperature).tolist()
    tokens, positions, seeds, temperatures = (x.tolist() for x in (draft_sampled, pos, seed, temperature))
    for (a, end), c in zip(pairwise(cu_num_logits.tolist()), idx_mapping.tolist(), strict=True):
        drafts = list(takewhile(lambda token: token >= 0, tokens[a + 1 : end]))
        n, keyed_noise = len(drafts), {}
        if contexts is not None and watermarking is not None and watermark_key is not None and watermarking[c]:
            for i in range(n + 1):
                if watermarking_skip_mask is None or not watermarking_skip_mask[a + i]:
                    keyed_noise[i] = watermark.gumbel(watermark_key, contexts[a + i].tolist(), width, contexts.device)
        yield Request(
            drafts,
            target_logits[a : a + n + 1].double(),
            None if draft_logits is None else draft_logits[c, :n, :width].double(),
            *(temperatures[c], draft_temperatures[c], synthetic_conditional_rates, use_block_verification, keyed_noise),
            (seeds[c], positions[a]),
        )


def law(request: Request) -> tuple[Tensor, Tensor]:
    """The chance of accepting t drafts [n + 1], and then that of each token [n + 1, V].

    Where the token is fixed, each that rounding allows has chance 1.
    """
    n, greedy = len(request.drafts), request.temperature == 0
    p = request.target.nan_to_num(0, neginf=-torch.inf).softmax(1)
    x = p.new_tensor(request.drafts, dtype=torch.int64)[:, None]
    q = torch.zeros_like(p)  # its last row stays 0, so the residual there is P_n
    if greedy:
        p = torch.zeros_like(p).scatter_(1, request.target.argmax(1, keepdim=True), 1)
    if greedy or request.draft is None:
        q.scatter_(1, x, 1)
    else:
        q[:n, : request.draft.shape[1]] = (request.draft / request.draft_temperature).softmax(1)
    ratios = (p.gather(1, x) / q.gather(1, x)).nan_to_num(0)[:, 0].tolist()

    def capped(ratio: float) -> float:
        return min(ratio, 1 if greedy or ratio > 1 + ROUNDING else 1 - TRACE)

    block, rho = request.block and not greedy, p.new_ones(n + 1)
    for i, ratio in enumerate(ratios if block else ()):
        rho[i + 1] = capped(float(rho[i]) * ratio)
    scaled = rho[:, None] * p
    residual = (scaled - q).clamp(min=0) + TRACE**2 * p * ((scaled - q).abs() <= ROUNDING * q)
    mass = residual.sum(1)
    if block:
        h = (mass / (mass + (1 - rho))).nan_to_num(1)  # and h_n = rho_n
        stops = h * pad((1 - h[1:]).flip(0).cumprod(0).flip(0), (0, 1), value=1)
    else:
        accepts = p.new_tensor([*map(capped, ratios)]) if request.rates is None else request.rates[:n].double()
        stops = pad(accepts.cumprod(0), (1, 0), value=1) * pad(1 - accepts, (0, 1), value=1)
    if greedy:
        return stops, p

    tokens = torch.where(mass[:, None] > 0, residual / mass[:, None], p)
    for i, noise in request.keyed_noise.items():
        error = ROUNDING * (scaled[i] + q[i]) / mass[i] if mass[i] > 0 else ROUNDING * p[i]
        least, most = ((tokens[i] + sign * error).clamp(min=0).log() + noise for sign in (-1, 1))
        tokens[i] = (most >= least.max()) & (tokens[i] > 0)
    return stops, tokens


def run(*inputs: Any, **options: Any) -> tuple[Tensor, Tensor]:
    """Takes the arguments of `requests`."""
    batch, steps = list(requests(*inputs, **options)), inputs[10]
    sampled = inputs[0].new_zeros(len(batch), steps + 1, dtype=torch.int64)
    num_sampled = inputs[0].new_zeros(len(batch), dtype=torch.int32)
    for r, request in enumerate(batch):
        stops, tokens = law(request)
        rng = Generator(stops.device).manual_seed(hash(request.noise_key) % (1 << 63))
        t = int(torch.multinomial(stops, 1, generator=rng))
        emitted = [*request.drafts[:t], int(torch.multinomial(tokens[t], 1, generator=rng))]
        sampled[r, : t + 1], num_sampled[r] = sampled.new_tensor(emitted), t + 1
    return sampled, num_sampled


def expect(*inputs: Any, **options: Any) -> Law:
    vocab_size, count, steps = inputs[0].shape[1], len(inputs[5]), inputs[10]
    weights, drafts = torch.zeros(count, steps + 1, vocab_size), torch.full((count, steps + 1), -1)
    tied, tied_weights = torch.zeros_like(weights, dtype=torch.bool), torch.zeros(count, 1)
    for r, request in enumerate(requests(*inputs, **options)):
        stops, tokens = law(request)
        n = len(request.drafts)
        drafts[r, :n] = drafts.new_tensor(request.drafts)
        if request.target[:, 0].isnan().any():  # any tokens in range will do
            weights[r, : n + 1], tied[r, : n + 1], tied_weights[r] = 1, True, 1
            continue
        weights[r, : n + 1] = stops[:, None] * tokens
        undecided = tokens.sum(1) > 1.5
        tied[r, : n + 1], tied_weights[r] = undecided[:, None], (stops * undecided).sum()

    def length_and_token(sampled: Tensor, num_sampled: Tensor) -> Tensor:
        t = num_sampled.long()[:, None] - 1
        y = sampled.gather(1, t.clamp(0, steps))
        changed = (sampled != drafts) & (torch.arange(steps + 1, device=t.device) < t)
        malformed = changed.any(1, keepdim=True) | (t < 0) | (t > steps) | (y < 0) | (y >= vocab_size)
        if malformed.any():
            r = int(malformed.nonzero()[0, 0])
            raise ValueError(
                f"request {r} returned {sampled[r].tolist()} with num_sampled {int(num_sampled[r])}, "
                f"which is not some of its drafts {drafts[r][drafts[r] >= 0].tolist()} and then a token"
            )
        return (t * vocab_size + y)[:, 0]

    return Law(length_and_token, weights.flatten(1), tied=tied.flatten(1), tied_weights=tied_weights)


def cost(*inputs: Any, **options: Any) -> Cost:
    """The rows that must be read, on average over the noise. A few of a draft row's logits can prove an acceptance."""
    target_bytes, draft_bytes = (0 if logits is None else logits.element_size() for logits in inputs[:2])
    total = 0.0
    for request in requests(*inputs, **options):
        n = len(request.drafts)
        for t, chance in enumerate(law(request)[0].tolist()):
            target_rows, needs_draft_row = t + 1, t < n and request.temperature > 0
            if request.rates is not None:
                target_rows = 1
            elif request.block and request.temperature:
                target_rows = n + (t == n)
            total += chance * (target_rows * target_bytes + needs_draft_row * draft_bytes) * request.target.shape[1]
    return Cost(total)
