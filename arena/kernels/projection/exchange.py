"""Finds the winners across shards.

An argmax pair is one int64: a score's ordered bits above ID_MASK minus a global token id. The largest wins.
"""

import logging
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

ID_MASK = (1 << 31) - 1
SYMMETRIC_PAIRS = 1 << 14  # more than this go through a collective


def group_of(tp: Any) -> Any:
    """The processes that hold the shards, or None if there is only this one."""
    if tp is None or tp.size == 1:
        return None
    group = getattr(tp, "group", None) or dist.group.WORLD
    if (found := (dist.get_rank(group), dist.get_world_size(group))) != (tp.rank, tp.size):
        place = f"rank {tp.rank} of {tp.size}, but this process is rank {found[0]} of {found[1]}"
        raise ValueError(f"tp says {place}. Give it the shards' process group as `tp.group`")
    return group


def winners(pairs: Tensor, tp: Any) -> Tensor:
    """The token ids of the best pairs of all ranks."""
    if group := group_of(tp):
        shared = _symmetric_memory(pairs.device, group) if pairs.is_cuda and pairs.numel() <= SYMMETRIC_PAIRS else None
        if shared is None:
            dist.all_reduce(pairs, dist.ReduceOp.MAX, group)
        else:
            mine, handle = shared
            mine[: pairs.numel()] = pairs.flatten()
            handle.barrier()
            pairs = torch.stack([handle.get_buffer(rank, pairs.shape, pairs.dtype) for rank in range(tp.size)]).amax(0)
            handle.barrier()  # no rank may overwrite its pairs while another reads them
    return ~pairs & ID_MASK


@cache
def _symmetric_memory(device: torch.device, group: Any) -> tuple[Tensor, Any] | None:
    """This rank's buffer and the handle to its peers', or None unless every rank has them."""
    shared = None
    try:
        from torch.distributed import _symmetric_memory as symmetric

        mine = symmetric.empty(SYMMETRIC_PAIRS, dtype=torch.int64, device=device)
        shared = mine, symmetric.rendezvous(mine, group)
    except (ImportError, RuntimeError) as error:
        logging.getLogger(__name__).warning("No symmetric memory, so the shards use a collective: %s", error)
    everywhere = torch.tensor(int(shared is not None), device=device)
    dist.all_reduce(everywhere, dist.ReduceOp.MIN, group)
    return shared if everywhere else None
