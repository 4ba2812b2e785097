"""Fused projection and sampling for Hopper. kernel.cu explains the method."""

import ctypes
from functools import cache, lru_cache
from typing import Any

import torch
from cuda.bindings import driver
from torch import Tensor

from . import nvrtc
from .arguments import prepare
from .exchange import winners

TILE = 128  # tokens
DEPTH = 64  # columns of one copy: 128 bytes, the width of the swizzle
MOST_ROWS = 256  # of one pass over the weights
SHARED_BYTES = 224 << 10


def run(
    weights: Tensor,
    hidden_states: Tensor,
    num_samples: int,
    temperature: Tensor,
    seed: int,
    greedy_sampling: bool = False,
    tp: Any = None,
    return_logits: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    weights, hidden_states = prepare(weights, hidden_states, num_samples, temperature)
    if not weights.is_cuda:
        raise ValueError(f"weights must be on a CUDA device, not {weights.device}")
    (vocab_size, width), batch_size = weights.shape, len(hidden_states)
    bids = weights.new_zeros(batch_size * num_samples + 1, dtype=torch.int64)  # the last counts finished blocks
    logits = weights.new_empty(batch_size, vocab_size if return_logits else 0, dtype=torch.float32)
    with torch.cuda.device_of(weights):
        for first in range(0, batch_size, MOST_ROWS):
            rows = min(batch_size - first, MOST_ROWS)
            shape = plan(rows)
            cluster = shape["CLUSTER"]
            clusters = min(_processors(weights.device.index) // cluster, -(-vocab_size // (TILE * cluster)))
            nvrtc.launch(
                "project_and_sample",
                clusters * cluster,
                *(_tensor_map(weights, TILE), _tensor_map(hidden_states, shape["ROWS"] // cluster)),
                *(vocab_size, width, batch_size, first, num_samples, temperature.float(), seed % (1 << 64)),
                *(0 if tp is None else tp.rank * vocab_size, bids, logits, tp is None and first + rows == batch_size),
                shared_bytes=SHARED_BYTES + 1024,
                GREEDY=bool(greedy_sampling),
                LOGITS=bool(return_logits),
                **shape,
            )
        samples = bids[:-1].view(batch_size, num_samples)
        samples = samples if tp is None else winners(samples, tp)
    return (samples, logits) if return_logits else samples


def plan(rows: int) -> dict[str, int]:
    """A warpgroup for each 64 rows. Large batches share their copies of the rows, which would saturate L2."""
    groups = -(-rows // 64)
    cluster, copies = (2, 1) if groups > 1 else (1, 2)
    return {
        "THREADS": 128 * groups + 32,
        "ROWS": 64 * groups if groups > 1 else rows + -rows % 8,
        "CLUSTER": cluster,
        "COPIES": copies,
        "STAGES": SHARED_BYTES // (copies * (TILE + 64 * groups) * DEPTH * 2),
    }


@cache
def _processors(device: int) -> int:
    properties = torch.cuda.get_device_properties(device)
    if properties.major != 9:
        raise NotImplementedError("needs a Hopper card")
    return properties.multi_processor_count


def _tensor_map(matrix: Tensor, rows: int) -> bytes:
    return _encoded(matrix.data_ptr(), matrix.shape, matrix.stride(0), rows)


@lru_cache(64)
def _encoded(address: int, shape: torch.Size, stride: int, rows: int) -> bytes:
    wide, narrow = driver.cuuint64_t, driver.cuuint32_t
    encoded = nvrtc.checked(
        driver.cuTensorMapEncodeTiled(
            *(driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, address),
            *([wide(shape[1]), wide(shape[0])], [wide(2 * stride)], [narrow(DEPTH), narrow(rows)], [narrow(1)] * 2),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
    return ctypes.string_at(encoded.getPtr(), 128)
