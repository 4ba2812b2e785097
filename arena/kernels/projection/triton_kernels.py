"""Each tile draws one of its tokens by inverse CDF, and competes with its log-sum-exp plus one Gumbel."""

import triton
import triton.language as tl


@triton.jit
def _gumbel(word: tl.tensor) -> tl.tensor:
    """In base 2. The series stands in for log1p where it matters: the largest values come from the smallest words."""
    u = tl.minimum((word.to(tl.uint32).to(tl.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    return -tl.log2(tl.where(u < 0.01, u * (1 + u * (0.5 + u / 3)), -tl.log(1 - u)))


@triton.jit(do_not_specialize=["seed", "first_id"])
def project_and_sample(
    weights: tl.tensor_descriptor, states: tl.tensor_descriptor, vocab_size: tl.tensor, width: tl.tensor,
    batch_size: tl.tensor, num_samples: tl.tensor, temperature: tl.tensor, seed: tl.int64, device_seed: tl.tensor,
    first_id: tl.int32, pairs: tl.tensor, logits: tl.tensor,
    GREEDY: tl.constexpr, ROWS: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    if device_seed is not None:
        seed = tl.load(device_seed)
    scale = 1.44269504 / tl.maximum(tl.load(temperature).to(tl.float32), 2.0**-80)  # at 0, a largest logit wins
    rows, lanes = tl.program_id(1) * ROWS + tl.arange(0, ROWS), tl.arange(0, TILE)[None, :]
    for token in range(tl.program_id(0) * TILE, vocab_size, tl.num_programs(0) * TILE):
        z = tl.zeros((ROWS, TILE), tl.float32)
        for column in range(0, width, DEPTH):
            z = tl.dot(states.load([tl.program_id(1) * ROWS, column]), weights.load([token, column]).T, z)
        real = token + lanes < vocab_size
        if logits is not None:
            places = rows[:, None].to(tl.int64) * vocab_size + token + lanes
            tl.store(logits + places, z, mask=real & (rows[:, None] < batch_size))
        z = tl.where(real, z, -float("inf"))
        top = tl.max(z, 1)
        if not GREEDY:
            z = tl.exp2((z - top[:, None]) * scale)
            total = tl.sum(z, 1)
        for sample in range(num_samples):
            if GREEDY:
                score, chosen = top, tl.min(tl.where(z == top[:, None], lanes, TILE), 1)
            else:
                zero = tl.zeros((ROWS,), tl.uint32)
                counter = (zero + first_id + token).to(tl.uint32), rows.to(tl.uint32), (zero + sample).to(tl.uint32)
                inner, outer, _, _ = tl.philox(seed, counter[0], counter[1], counter[2], zero)
                score = top * scale + (tl.log2(total) + _gumbel(outer))
                left = (inner >> 8).to(tl.float32) * 2.0**-24 * total
                chosen = tl.max(tl.where((z > 0) & (tl.cumsum(z, 1) - z <= left[:, None]), lanes, 0), 1)
            bits = score.to(tl.int32, bitcast=True)
            ordered = (bits ^ (bits >> 31 | -2147483648)).to(tl.uint32, bitcast=True).to(tl.int64)
            pair = ordered << 31 | (2147483647 - tl.minimum(token + chosen, vocab_size - 1) - first_id)
            tl.atomic_max(pairs + rows.to(tl.int64) * num_samples + sample, pair, mask=rows < batch_size, sem="relaxed")
