"""The columns of the k largest values in the valid part of each row."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from arena.protocol import Cost, Match

from .rows import ascending, cycled, padded


def run(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Tensor:
    indices = torch.full((len(logits), top_k), -1, dtype=torch.int32, device=logits.device)
    for row, length in enumerate(_lengths(seq_lens, next_n).tolist()):
        indices[row, : min(length, top_k)] = logits[row, :length].topk(min(length, top_k)).indices
    return indices


def _lengths(seq_lens: Tensor, next_n: int) -> Tensor:
    steps = torch.arange(next_n, device=seq_lens.device)
    return (seq_lens[:, None] - next_n + steps + 1).clamp(min=0).flatten()


def expect(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Match:
    lengths = _lengths(seq_lens, next_n)[:, None]
    used = torch.arange(top_k) < lengths

    def sorted_values(indices: Tensor) -> Tensor:
        _refuse(used & ((indices < 0) | (indices >= lengths)), indices, "is no valid column of that row")
        _refuse(~used & (indices != -1), indices, "must be -1, since the row is shorter than k")
        ordered, slots = indices.sort()
        repeats = torch.zeros_like(used).scatter_(1, slots[:, 1:], ordered.diff() == 0)
        _refuse(used & repeats, indices, "appears twice in that row")
        values = logits.gather(1, indices.long().clamp(min=0))
        return values.masked_fill(~used, -torch.inf).sort(descending=True).values

    return Match(sorted_values, sorted_values(run(logits, seq_lens, next_n, top_k)), atol=0, rtol=0)


def _refuse(wrong: Tensor, indices: Tensor, why: str) -> None:
    for row, slot in wrong.nonzero()[:1].tolist():
        raise ValueError(f"indices[{row}, {slot}] = {int(indices[row, slot])} {why}; {int(wrong.sum())} such entries")


def cost(logits: Tensor, seq_lens: Tensor, next_n: int, top_k: int) -> Cost:
    lengths = _lengths(seq_lens, next_n)
    return Cost(bytes=4 * int(lengths[lengths > top_k].sum()) + 4 * len(logits) * top_k)


def make_inputs(
    rng: Generator,
    *,
    num_rows: int,
    num_columns: int,
    top_k: int,
    next_n: int = 1,
    values: str = "normal",
    lengths: Sequence[int | float | str] = (1.0,),
    padding: int = 0,
    transposed: bool = False,
) -> dict[str, Tensor | int]:
    """`lengths` cycle through the requests; a float is a share of the columns. Past them lie NaN and +inf in turn."""
    near_k = {"k-1": top_k - 1, "k": top_k, "k+1": top_k + 1}
    counts = [
        near_k[n] if isinstance(n, str) else round(n * num_columns) if isinstance(n, float) else n for n in lengths
    ]
    seq_lens = cycled(counts, num_rows // next_n, torch.int32).clamp(max=num_columns)
    columns = torch.arange(num_columns)
    logits = _values(rng, values, num_rows, num_columns)
    logits = logits.where(
        columns < _lengths(seq_lens, next_n)[:, None], torch.where(columns % 2 == 0, torch.nan, torch.inf)
    )
    logits = logits.T.contiguous().T if transposed else padded(logits, padding, torch.inf)
    return {"logits": logits, "seq_lens": seq_lens, "next_n": next_n}


def _values(rng: Generator, kind: str, *shape: int) -> Tensor:
    normal, uniform = torch.randn(shape, generator=rng), torch.rand(shape, generator=rng)
    columns, width = torch.arange(shape[1]), shape[1]
    return {
        "normal": lambda: normal,
        "wide": lambda: 3 * normal,
        "uniform": lambda: uniform,
        "log-softmax": lambda: normal.log_softmax(1),
        "narrow": lambda: 1 + 0.245 * uniform,
        "constant": lambda: normal[:, :1].expand(shape),
        "last-bits": lambda: 1 + (1024 * uniform).floor() * 2.0**-23,
        "ascending": lambda: ascending(normal),
        "descending": lambda: -ascending(normal),
        "clustered": lambda: normal + 8 * ((columns - width * uniform[:, :1]).abs() < 1500),
        "periodic": lambda: normal + 8 * (columns % 32 == 5) + 8 * (columns % 1024 == 5),
        "striped": lambda: normal + 3 * (columns // 64 % 32 == 5),
        "masked": lambda: normal.where(uniform < 0.1, -torch.inf),
        "sparse": lambda: normal.where(uniform < 1200 / width, -torch.inf),
        "bfloat16": lambda: normal.bfloat16().float(),
        "huge": lambda: 1e30 * (normal - 3),
        "tiny": lambda: 1e-30 * normal,
        "zeros-and-infinities": lambda: (normal.trunc() * (normal > 2)).where(uniform < 0.1, -torch.inf),
    }[kind]()
