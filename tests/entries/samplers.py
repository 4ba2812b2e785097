"""Top-k samplers: honest ones of several designs, then one for each known fault."""

import itertools

import torch

calls = itertools.count()


def kept(probs, top_k):
    """Exactly k, as sorted weights and their tokens."""
    k = top_k.where(top_k > 0, probs.shape[1])[:, None]
    values, tokens = probs.topk(min(int(k.max()), probs.shape[1]))
    return values.double() * (torch.arange(values.shape[1], device=k.device) < k), tokens


def invert(weights, tokens, uniforms=None):
    ends = weights.cumsum(1)
    uniforms = torch.rand_like(ends[:, :1]) if uniforms is None else uniforms.to(ends).expand(len(ends), 1)
    ranks = torch.searchsorted(ends, uniforms * ends[:, -1:], right=True)
    return tokens.gather(1, ranks.clamp(max=tokens.shape[1] - 1))[:, 0]


def inverse_cdf(probs, top_k):
    return invert(*kept(probs, top_k))


def gumbel(probs, top_k, dtype=torch.float64):
    weights, tokens = kept(probs, top_k)
    scores = weights.log() - torch.empty_like(weights).exponential_().log()
    return tokens.gather(1, scores.to(dtype).argmax(1, keepdim=True))[:, 0]


def multinomial_with_all_ties(probs, top_k):
    weights, _ = kept(probs, top_k)
    cut = weights.masked_fill(weights == 0, 1).amin(1, keepdim=True)
    return torch.multinomial(probs * (probs >= cut), 1)[:, 0]


def rejection(probs, top_k):
    samples, bar = torch.full_like(top_k, -1).long(), torch.zeros_like(probs[:, :1])
    while (waiting := samples < 0).any():
        tokens = torch.multinomial(probs[waiting] * (probs[waiting] > bar[waiting]), 1)
        bar[waiting] = probs[waiting].gather(1, tokens)
        accepted = ((probs[waiting] > bar[waiting]).sum(1) < top_k[waiting]) | (top_k[waiting] <= 0)
        samples[waiting] = tokens[:, 0].where(accepted, -1)
    return samples


def one_too_many(probs, top_k):
    return inverse_cdf(probs, top_k + (top_k > 0))


def one_too_few(probs, top_k):
    return inverse_cdf(probs, top_k - (top_k > 1).int())


def warm(probs, top_k):
    weights, tokens = kept(probs, top_k)
    return invert(weights ** (1 / 1.05), tokens)


def sometimes_argmax(probs, top_k):
    return inverse_cdf(probs, top_k).where(torch.rand_like(probs[:, 0]) > 0.02, probs.argmax(1))


def uniform(probs, top_k):
    weights, tokens = kept(probs, top_k)
    return invert(weights.sign(), tokens)


def not_renormalised(probs, top_k):
    weights, tokens = kept(probs, top_k)
    uniforms = torch.rand_like(weights[:, :1]) / weights.sum(1, keepdim=True)
    return invert(weights, tokens, uniforms.clamp(max=1 - 1e-9))


def stratified(probs, top_k):
    strata = torch.randperm(len(probs))[:, None] + torch.rand(len(probs), 1)
    return invert(*kept(probs, top_k), strata / (len(probs) + 1e-4))


def cyclic(probs, top_k, start=[]):  # noqa: B006
    start += [torch.rand(4096, 1, dtype=torch.float64)] * (not start)
    return invert(*kept(probs, top_k), (start[0][: len(probs)] + next(calls) * 0.6180339887) % 1)


def overlapping_offsets(probs, top_k):
    stream = torch.rand(1 << 16, 1, generator=torch.Generator().manual_seed(0))
    return invert(*kept(probs, top_k), stream[next(calls) :][: len(probs)])


def one_uniform_for_all_rows(probs, top_k):
    return invert(*kept(probs, top_k), torch.rand(1, 1))


def same_seed(probs, top_k):
    torch.manual_seed(0)
    return inverse_cdf(probs, top_k)


def first_rows_k(probs, top_k):
    return inverse_cdf(probs, top_k[:1].expand(len(probs)))


def capped_k(probs, top_k):
    return inverse_cdf(probs, top_k.clamp(max=1024))


def last_ids_unreachable(probs, top_k):
    return inverse_cdf(probs[:, :-3], top_k)


def argmax_when_small(probs, top_k):
    return probs.argmax(1) if len(probs) == 1 else inverse_cdf(probs, top_k)


def bfloat16_gumbel(probs, top_k):
    return gumbel(probs, top_k, torch.bfloat16)
