"""Sampling from logits in one CUDA launch. kernel.cu explains the method."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from ..launch import Kernel
from ..require import dense_rows, empty_tokens
from ..runtime.driver import TYPES, Gpu, gpu_of
from . import empty_logprobs

THREADS = 512
CACHED = 5120  # survivors of top-k, of 8 bytes each. Two blocks then still leave a third of the memory to L1
GROUPS, LINE_BYTES, MOST_LINES = 1024, 128, 16  # a group's lines must fit into the registers of eight lanes
LONG_ROW_BYTES = 384 << 10
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "sample",
    "float32|bfloat16|float16* logits, int64 row_stride, int32 vocab_size, float32* temperature, float32* min_p,"
    "int32* top_k, float32* top_p, int64* seed, int64* pos, int32|int64*? slots, int32*? allowed, int64 allowed_stride,"
    "int64* tokens, int32 num_logprobs, int64*? logprob_ids, float32*? logprobs, int64*? ranks",
)
_tensors = attrgetter("logits", "temperature", "min_p", "top_k", "top_p", "seed", "pos", "slots", "allowed")


def plan(call: Any) -> Callable[[Any], Any]:
    gpu, logits, num_logprobs = gpu_of("logits", call.logits), dense_rows(call.logits), call.num_logprobs
    (rows, vocab_size), size = logits.shape, logits.element_size()
    row_stride, row_bytes = logits.stride(0) * size, vocab_size * size
    cluster = _cluster_size(gpu, rows, row_bytes)
    if row_bytes > MOST_LINES * GROUPS * LINE_BYTES:
        raise NotImplementedError(f"takes rows of up to {MOST_LINES * GROUPS * LINE_BYTES >> 20} MiB")
    defines = {
        "THREADS": THREADS,
        "RESIDENT": 1 if rows * cluster <= gpu.multiprocessors // (1 if cluster <= 2 else 2) else 2,
        "CLUSTER": cluster,
        "TYPE": TYPES[logits.dtype],
        "LINES": -(-row_bytes // (GROUPS * LINE_BYTES)),
        "ALIGNED": not (logits.data_ptr() | row_stride | row_bytes) % 16,
        "MASKED": call.allowed is not None,
        "SLOT_WORDS": 0 if call.slots is None else call.slots.element_size() // 4,
        "LOGPROBS": num_logprobs is not None,
        "CACHED": CACHED,
    }
    launch = KERNEL.unchecked(gpu, rows * cluster, THREADS, 8 * CACHED, defines)
    mask_stride = 0 if call.allowed is None else 4 * dense_rows(call.allowed).stride(0)
    dense = all(tensor is None or dense_rows(tensor) is tensor for tensor in _tensors(call))

    def execute(call: Any) -> Any:
        logits, *per_row = _tensors(call) if dense else [t if t is None else dense_rows(t) for t in _tensors(call)]
        tokens = empty_tokens(rows)
        if num_logprobs is None:
            launch(logits, row_stride, vocab_size, *per_row, mask_stride, tokens, 0, None, None, None)
            return tokens
        logprobs = empty_logprobs(call.logits, num_logprobs)
        launch(logits, row_stride, vocab_size, *per_row, mask_stride, tokens, num_logprobs, *logprobs)
        return tokens, *logprobs

    return execute


def _cluster_size(gpu: Gpu, rows: int, row_bytes: int) -> int:
    """All blocks should run at once. A cluster lies within one GPC, so large ones leave some multiprocessors over."""
    spare = gpu.multiprocessors / max(rows, 1)
    least_spare = {16: 32, 8: 4 if row_bytes > LONG_ROW_BYTES else 9, 4: 2.4, 2: 2, 1: 0}
    return next(size for size, least in least_spare.items() if spare >= least and size <= gpu.largest_cluster)
