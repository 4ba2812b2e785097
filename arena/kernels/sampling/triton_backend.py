"""Top-k and top-p sampling in two launches: summarise each row's groups, then draw by rejection. Ties at a cut stay.

`scratch` holds three vectors of GROUPS values for each row: maxima, sums and a work list.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..require import dense_rows, signed
from ..runtime.random_state import random_state
from ..triton_math import inverse_cdf, uniform


def execute(call: Any) -> Tensor:
    probs = dense_rows(call.probs)
    top_k, top_p = (getattr(call, name).contiguous() if hasattr(call, name) else None for name in ("top_k", "top_p"))
    batch_size, vocab_size = probs.shape
    samples = torch.empty(batch_size, dtype=torch.int64, device=probs.device)
    padded = max(triton.next_power_of_2(vocab_size), 1024)
    group = max(padded // 1024, 32)
    groups = padded // group
    scratch = torch.empty((batch_size, 3, groups), dtype=torch.float32, device=probs.device)
    rows = probs, probs.stride(0), vocab_size

    def tile(elements: int) -> int:
        return max(min(elements // group, groups), 1)

    summarise[(batch_size * groups // tile(4096),)](*rows, scratch, groups, group, tile(4096))
    seed, *state = random_state(probs.get_device())
    layout = groups, group, tile(8192)
    draw[(batch_size,)](*rows, top_k, top_p, scratch, samples, signed(seed), *state, *layout, num_warps=4)
    return samples


@triton.jit
def _load_groups(
    row: tl.tensor, groups: tl.tensor, wanted: tl.tensor, vocab_size: tl.tensor, GROUP: tl.constexpr
) -> tl.tensor:
    tokens = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    return tl.load(row + tokens, mask=wanted[:, None] & (tokens < vocab_size), other=0.0)


@triton.jit
def summarise(
    probs: tl.tensor, row_stride: tl.tensor, vocab_size: tl.tensor, scratch: tl.tensor,
    GROUPS: tl.constexpr, GROUP: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0).to(tl.int64) // (GROUPS // TILE)
    groups = tl.program_id(0) % (GROUPS // TILE) * TILE + tl.arange(0, TILE)
    tile = _load_groups(probs + index * row_stride, groups, groups < GROUPS, vocab_size, GROUP)
    tile = tl.where(tile > 0, tile, 0.0)  # NaN becomes 0
    tl.store(scratch + index * 3 * GROUPS + groups, tl.max(tile, 1))
    tl.store(scratch + (index * 3 + 1) * GROUPS + groups, tl.sum(tile, 1))


@triton.jit
def _below_cut(maxima: tl.tensor, k: tl.tensor) -> tl.tensor:
    """A value that at least k group maxima exceed, so that no kept token is at or under it; or 0."""
    bits = maxima.to(tl.int32, bitcast=True)
    bound = tl.full((), 0x30000000, tl.int32)  # 2^-31
    for step in tl.static_range(3):
        # Eight thresholds at a time settle three bits.
        trials = bound + (tl.arange(0, 8) << (25 - 3 * step))
        exceeding = tl.sum((bits[None, :] > trials[:, None]).to(tl.int32), 1)
        bound = tl.max(tl.where(exceeding >= k, trials, bound), 0)
    return tl.where(bound == 0x30000000, 0, bound).to(tl.float32, bitcast=True)


@triton.jit
def _measure_above(
    row: tl.tensor, vocab_size: tl.tensor, scratch: tl.tensor, live: tl.tensor, bar: tl.tensor,
    GROUP: tl.constexpr, TILE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """The number of tokens above the bar, and each group's sum of them. `live` marks the groups that have any."""
    groups = tl.arange(0, live.shape[0])
    sums, work_list = scratch + live.shape[0], scratch + 2 * live.shape[0]
    ends = tl.cumsum(live.to(tl.int32), 0)
    tl.store(work_list + ends - 1, groups.to(tl.float32), mask=live)
    tl.debug_barrier()
    listed = tl.max(ends, 0)
    counts = tl.zeros((TILE,), tl.int32)
    for done in range(0, listed, TILE):
        slots = done + tl.arange(0, TILE)
        chosen = tl.load(work_list + slots, mask=slots < listed, other=0.0).to(tl.int32)
        tile = _load_groups(row, chosen, slots < listed, vocab_size, GROUP)
        counts += tl.sum((tile > bar).to(tl.int32), 1)
        tl.store(sums + chosen, tl.sum(tl.where(tile > bar, tile, 0.0), 1), mask=slots < listed)
    tl.debug_barrier()
    return tl.sum(counts, 0), tl.load(sums + groups, mask=live, other=0.0)


@triton.jit(do_not_specialize=["seed", "offset"])
def draw(
    probs: tl.tensor, row_stride: tl.tensor, vocab_size: tl.tensor, top_k: tl.tensor, top_p: tl.tensor,
    scratch: tl.tensor, samples: tl.tensor, seed: tl.int64, offset: tl.int64, graph_seed: tl.tensor,
    graph_offset: tl.tensor, GROUPS: tl.constexpr, GROUP: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """A token is kept when fewer than k tokens are larger, and those weigh at most p times top-k's survivors."""
    index = tl.program_id(0).to(tl.int64)
    row = probs + index * row_stride
    scratch += index * 3 * GROUPS
    if graph_seed is not None:
        seed, offset = tl.load(graph_seed), offset + tl.load(graph_offset)
    seed ^= 0x746F706B << 32  # keeps our noise apart from that of torch's kernels
    maxima = tl.load(scratch + tl.arange(0, GROUPS))
    sums = tl.load(scratch + GROUPS + tl.arange(0, GROUPS))
    k, p, below_cut = tl.full((), 0, tl.int32), tl.full((), 2.0, tl.float32), tl.full((), 0.0, tl.float32)
    if top_k is not None:
        k = tl.load(top_k + index)
        k = tl.where(k < vocab_size, k, 0)
        below_cut = tl.where(k > 0, _below_cut(maxima, k), 0.0)
    if top_p is not None:
        p = tl.load(top_p + index)
        p = tl.where(p >= 1, 2.0, tl.where(p > 0, p, 0.0))

    # The k-th largest token lies in (low, high], so the survivors weigh from `least` to `most`.
    low, high = below_cut, tl.max(maxima, 0)
    most = tl.sum(tl.where(maxima > low, sums, 0.0), 0)
    least = tl.where(k > 0, high, most)

    token, bar, attempt, rejected = 0, 0.0, 0, True
    while rejected:
        counter = offset.to(tl.uint32), (offset >> 32).to(tl.uint32), index.to(tl.uint32), tl.cast(attempt, tl.uint32)
        group_bits, token_bits, _, _ = tl.philox(seed, counter[0], counter[1], counter[2], counter[3])
        live_sums = tl.where(maxima > tl.maximum(bar, below_cut), sums, 0.0)
        start, lanes = inverse_cdf(live_sums, uniform(group_bits) * tl.sum(live_sums, 0)) * GROUP, tl.arange(0, GROUP)
        weights = tl.load(row + start + lanes, mask=start + lanes < vocab_size, other=0.0)
        weights = tl.where(weights > bar, weights, 0.0)
        lane = inverse_cdf(weights, uniform(token_bits) * tl.sum(weights, 0))
        token = start + lane
        prob = tl.sum(tl.where(lanes == lane, weights, 0.0), 0)

        # The sums bound the number and the mass of the larger tokens, which often spares measuring them.
        bar = tl.maximum(prob, below_cut)
        room = tl.floor((sums * (1 + GROUP / 4194304) - maxima) / tl.maximum(bar, 1e-37))
        rejected = (k > 0) & ((bar < 1e-37) | (tl.sum(tl.where(maxima > bar, 1 + room, 0.0), 0) >= k))
        if top_p is not None:
            rejected |= (p < 1) & (tl.sum(tl.where(maxima > bar, sums, 0.0), 0) > p * least)
        rejected &= prob > 0
        if rejected:
            larger, sums = _measure_above(row, vocab_size, scratch, maxima > bar, bar, GROUP, TILE)
            rejected = (k > 0) & (larger >= k)
            if top_p is not None:
                mass = tl.where(rejected | (p > 1), 0.0, tl.sum(sums, 0))
                while (mass > p * least) & (mass <= p * most):
                    low_bits, high_bits = low.to(tl.int32, bitcast=True), high.to(tl.int32, bitcast=True)
                    middle = (low_bits + (high_bits - low_bits) // 2).to(tl.float32, bitcast=True)
                    above, masses = _measure_above(row, vocab_size, scratch, maxima > middle, middle, GROUP, TILE)
                    weight, settled = tl.sum(masses, 0), high_bits - low_bits <= 1
                    low, most = tl.where(above >= k, middle, low), tl.where((above >= k) | settled, weight, most)
                    high, least = tl.where(above < k, middle, high), tl.where((above < k) | settled, weight, least)
                rejected |= mass > p * most
        attempt += 1
    tl.store(samples + index, token)
