"""Whether cells come up as often as their law says."""

import torch
from torch import Tensor

from arena.checks.binomial import Surprise, least_likely, tail
from arena.checks.support import Order, Support, cumulative

SLACK = 2.0**-24  # for each token of a range: what float32 may lose of its probability
POOLED_LEVELS = 12


def in_rows(support: Support, entries: Tensor) -> list[Surprise]:
    """Each row by itself: its tokens, dyadic ranges of them in both orders, and its tied cells."""
    hits, counts = entries.unique(return_counts=True)
    tied = support.tied[hits]
    drawn = entries.numel() // support.rows
    untied_draws = torch.zeros_like(support.starts[1:]).index_add_(0, support.row[hits], counts * ~tied)
    found = [_ranges(support, order, hits, counts * ~tied, untied_draws) for order in support.orders]
    if support.tied.any():
        found += [
            _tied_together(support, drawn - untied_draws, drawn),
            _tied_alone(support, hits, counts * tied, drawn),
        ]
    return found


def _ranges(support: Support, order: Order, hits: Tensor, counts: Tensor, draws: Tensor) -> Surprise:
    """Only ranges that were hit, and their siblings: any other lies in an empty sibling, which is less likely."""
    positions, sorting = order.position[hits].sort()
    counted = cumulative(counts[sorting])
    row = support.row[positions]
    start, end = support.starts[row], support.starts[row + 1]
    sizes = 2 ** torch.arange(int((end - start).max() - 1).bit_length() or 1, device=hits.device)[:, None]
    blocks = (positions - start) // sizes
    first = torch.minimum(start + torch.stack([blocks, blocks ^ 1]) * sizes, end)
    last = torch.minimum(first + sizes, end)
    seen = counted[torch.searchsorted(positions, last)] - counted[torch.searchsorted(positions, first)]
    share = order.cumulative[last] - order.cumulative[first]
    slack = (last - first) * SLACK / (1 - support.tied_share.amax(1)[row]).clamp(min=SLACK)
    chance, worst = least_likely(seen, draws[row], share - slack, share + slack)
    chance *= 2 * len(support.keys) + len(sizes) * support.rows
    if chance >= 1:
        return Surprise(chance, "", {})  # never reported, and describing it would wait for the GPU again and again

    at, a, b, got = (int(x.expand_as(seen).flatten()[worst]) for x in (row, first, last, seen))
    expected = float(share.flatten()[worst] * draws[at])
    members = support.keys[(order.position >= a) & (order.position < b)] % support.width
    place: dict[str, int | float | str] = {"row": at, "got": got, "expected": round(expected, 2)}
    if len(members) == 1:
        what = f"token {int(members)}"
        place["token"] = int(members)
    elif order.name == "id" and len(members):
        what = f"tokens {int(members[0])} to {int(members[-1])}"
    else:
        what = f"the tokens of rank {a - int(support.starts[at]) + 1} to {b - int(support.starts[at])}"
    reason = f"row {at} drew {what} {got} times in {int(draws[at])}, expected {expected:.4g}"
    return Surprise(chance, reason, place)


def _tied_together(support: Support, counts: Tensor, drawn: int) -> Surprise:
    """A row passes if any one of its alternatives fits."""
    slack, shares = (support.starts.diff() * SLACK)[:, None], support.tied_share.sort().values
    above = torch.searchsorted(shares, counts[:, None].double() / drawn)
    nearest = shares.gather(1, torch.cat([above - 1, above], 1).clamp(0, shares.shape[1] - 1))  # one on each side
    columns = counts[:, None], torch.full_like(slack, drawn), nearest - slack, nearest + slack
    chances = tail(*(column.double().cpu().numpy() for column in columns)).max(1)
    row = int(chances.argmin())
    got = int(counts[row])
    expected = " or ".join(dict.fromkeys(f"{share * drawn:.4g}" for share in support.tied_share[row].tolist()))
    reason = f"row {row} drew the tokens tied at its cut {got} times in {drawn}, expected {expected}"
    return Surprise(chances[row] * support.rows, reason, {"row": row, "got": got, "expected": expected})


def _tied_alone(support: Support, hits: Tensor, counts: Tensor, drawn: int) -> Surprise:
    most = support.weights[hits] / support.totals.amin(1)[support.row[hits]]
    chance, worst = least_likely(counts, counts.new_tensor(drawn), most.new_zeros(()), most + SLACK)
    row, token = divmod(int(support.keys[hits[worst]]), support.width)
    got, expected = int(counts[worst]), float(most[worst]) * drawn
    reason = f"row {row} drew token {token} {got} times in {drawn}, expected at most {expected:.4g}"
    place = {"row": row, "token": token, "got": got, "expected": round(expected, 2)}
    return Surprise(chance * len(support.keys), reason, {**place})


def pooled(uniforms: Tensor, order: str, cells_a_row: float) -> Surprise:
    """All rows together, which shows a small fault that they share: dyadic ranges of the transformed draws."""
    bins = 1 << POOLED_LEVELS
    counted = cumulative(torch.bincount((uniforms.flatten() * bins).long(), minlength=bins))
    node = torch.arange(2, 2 * bins, device=uniforms.device)  # of a binary heap
    parts = 2 ** (node + 0.5).double().log2().long()
    first, size = (node - parts) * (bins // parts), bins // parts
    seen, share = counted[first + size] - counted[first], 1 / parts.double()
    slack = cells_a_row * SLACK
    chance, worst = least_likely(seen, counted[-1], share - slack, share + slack)
    begin, width, got = int(first[worst]) / bins, float(share[worst]), int(seen[worst])
    expected = width * uniforms.numel()
    reason = (
        f"{got} of {uniforms.numel()} draws fell between {begin:.2%} and {begin + width:.2%} "
        f"of their row's probability in {order} order, expected {expected:.5g}"
    )
    return Surprise(chance * len(node), reason, {"order": order, "got": got, "expected": expected})
