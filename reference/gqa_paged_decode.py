"""Grouped-query attention of one new token for each sequence, over a paged cache."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Generator, Tensor

from arena.protocol import Cost, Match


def run(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float
) -> tuple[Tensor, Tensor]:
    output, lse = _attend(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    return output.to(q.dtype), lse.float()


def _attend(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float
) -> tuple[Tensor, Tensor]:
    grouped = q.double().unflatten(1, (k_cache.shape[2], -1))
    output, lse = torch.zeros_like(grouped), torch.zeros_like(grouped[..., 0])
    for b, (begin, end) in enumerate(pairwise(kv_indptr.tolist())):
        pages = kv_indices[begin:end].long()
        scores = sm_scale * grouped[b] @ k_cache[pages, 0].double().permute(1, 2, 0)
        output[b] = scores.softmax(2) @ v_cache[pages, 0].double().transpose(0, 1)
        lse[b] = scores.logsumexp(2) / math.log(2)
    return output.flatten(1, 2), lse.flatten(1)


def expect(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float
) -> list[Match]:
    output, lse = _attend(q, k_cache, v_cache, kv_indptr, kv_indices, sm_scale)
    return [Match("output", output), Match("lse", lse)]


def cost(q: Tensor, k_cache: Tensor, v_cache: Tensor, kv_indptr: Tensor, kv_indices: Tensor, sm_scale: float) -> Cost:
    pages = 2 * k_cache[:1].nbytes * len(kv_indices.unique())
    lse = 4 * q.shape[0] * q.shape[1]
    return Cost(pages + kv_indices.nbytes + 2 * q.nbytes + lse, flops=4 * q[:1].numel() * len(kv_indices))


def make_inputs(
    rng: Generator,
    *,
    batch_size: int,
    num_pages: int,
    num_kv_indices: int,
    num_qo_heads: int,
    num_kv_heads: int,
    head_dim: int,
    sm_scale: float | None = None,
    shares: Sequence[int] = (),
    pages: str = "shuffled",
    values: str = "normal",
) -> dict[str, Tensor | float]:
    """Sequences divide the tokens in proportion to `shares`, which cycle; by default 1, 2, 3 and so on."""
    weights = [shares[b % len(shares)] if shares else b + 1 for b in range(batch_size)]
    weights = weights if any(weights) else [1] * batch_size
    ends = [num_kv_indices * end // sum(weights) for end in accumulate(weights)]
    kv_indptr = torch.tensor([0, *ends], dtype=torch.int32)
    sm_scale = head_dim**-0.5 if sm_scale is None else sm_scale
    if pages == "repeated" or num_kv_indices > num_pages - (pages == "without-page-0"):
        kv_indices = torch.randint(num_pages, (num_kv_indices,), generator=rng)
    elif pages == "in-order":
        kv_indices = torch.arange(num_kv_indices)
    else:
        first = {"shuffled": 0, "without-page-0": 1, "last": num_pages - num_kv_indices}[pages]
        kv_indices = first + torch.randperm(num_pages - first, generator=rng)[:num_kv_indices]

    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, head_dim, generator=rng, dtype=torch.bfloat16)

    q, k_cache = normal(batch_size, num_qo_heads), normal(num_pages, 1, num_kv_heads)
    v_cache = k_cache if values == "one-cache" else normal(num_pages, 1, num_kv_heads)
    if values == "extreme":
        q, k_cache, v_cache = q.fill_(64), k_cache.fill_(-64), v_cache.fill_(1)
    elif values == "unused-nan":
        unused = torch.ones(num_pages, dtype=torch.bool).index_fill_(0, kv_indices, False)
        k_cache[unused] = v_cache[unused] = torch.nan
    elif values == "large-values":  # past the range of float16
        v_cache *= 1e5
    elif values not in ("normal", "one-cache"):
        q[..., 0] = 16
        k_cache[..., 0] = _score_offsets(rng, values, num_pages, kv_indptr, kv_indices)[:, None, None] / (16 * sm_scale)
    return {
        "q": q,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "kv_indptr": kv_indptr,
        "kv_indices": kv_indices.int(),
        "sm_scale": sm_scale,
    }


def _score_offsets(rng: Generator, kind: str, num_pages: int, kv_indptr: Tensor, kv_indices: Tensor) -> Tensor:
    """What each page adds to its scores. The exponential of 120 is past the range of float32."""
    if kind == "low-scores":
        return torch.full((num_pages,), -120.0)
    if kind == "wide-scores":
        return 240 * torch.rand(num_pages, generator=rng) - 120
    begins, lengths = kv_indptr[:-1].long(), kv_indptr.diff()
    anywhere = torch.randint(1 << 30, lengths.shape, generator=rng) % lengths.clamp(min=1)
    positions = begins + {"spikes": anywhere, "first-spike": 0 * lengths, "last-spike": lengths - 1}[kind]
    return torch.zeros(num_pages).index_fill_(0, kv_indices[positions[lengths > 0]], 120)
