"""Finds the winners across shards.

A bid is one int64: a score's ordered bits above ID_MASK minus a global token id. The largest wins.
"""

import logging
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

ID_MASK = (1 << 31) - 1
SYMMETRIC_BIDS = 1 << 14  # more than this go through a collective


def winners(bids: Tensor, tp: Any) -> Tensor:
    """The token ids of the best bids of all ranks."""
    if tp is not None and tp.size > 1:
        shared = _symmetric_memory(bids.device) if bids.is_cuda and bids.numel() <= SYMMETRIC_BIDS else None
        if shared is None:
            dist.all_reduce(bids, dist.ReduceOp.MAX)
        else:
            mine, handle = shared
            mine[: bids.numel()] = bids.flatten()
            handle.barrier()
            bids = torch.stack([handle.get_buffer(rank, bids.shape, bids.dtype) for rank in range(tp.size)]).amax(0)
            handle.barrier()  # no rank may overwrite its bids while another reads them
    return ~bids & ID_MASK


@cache
def _symmetric_memory(device: torch.device) -> tuple[Tensor, Any] | None:
    """This rank's buffer and the handle to its peers', or None unless every rank has them."""
    shared = None
    try:
        from torch.distributed import _symmetric_memory as symmetric

        mine = symmetric.empty(SYMMETRIC_BIDS, dtype=torch.int64, device=device)
        shared = mine, symmetric.rendezvous(mine, dist.distributed_c10d._get_default_group())
    except (ImportError, RuntimeError) as error:
        logging.getLogger(__name__).warning("No symmetric memory, so bids go through a collective: %s", error)
    everywhere = torch.tensor(int(shared is not None), device=device)
    dist.all_reduce(everywhere, dist.ReduceOp.MIN)
    return shared if everywhere else None
