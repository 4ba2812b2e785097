"""Sampling from logits in one CUDA launch. kernel.cu explains the method."""

from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from ..driver import Card, card_of
from ..launch import Kernel, Launch
from .arguments import Sampled, check, empty_logprobs, with_dense_rows

THREADS = 512
CACHED = 5120  # survivors of top-k, of 8 bytes each. Two blocks then still leave a third of the memory to L1
GROUPS, LINE_BYTES, MOST_LINES = 1024, 128, 16  # a group's lines must fit into the registers of eight lanes
TYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}
KERNEL = Kernel(
    Path(__file__).with_name("kernel.cu"),
    "sample",
    "float32|bfloat16|float16* logits, int64 row_stride, int32 vocab_size, float32* temperature, float32* min_p,"
    "int32* top_k, float32* top_p, int64* seed, int64* pos, int32*? allowed, int64 allowed_stride, int64* tokens,"
    "int32 num_logprobs, int64*? logprob_ids, float32*? logprobs, int64*? ranks",
)


def sample_from_logits(
    logits: Tensor,
    temperature: Tensor,
    min_p: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    seed: Tensor,
    pos: Tensor,
    allowed: Tensor | None = None,
    num_logprobs: int | None = None,
) -> Sampled:
    settings: tuple[Tensor, ...] = temperature, min_p, top_k, top_p, seed, pos
    if allowed is not None or num_logprobs is not None or not _fit_the_launcher(logits, settings):
        check(logits, settings, allowed, num_logprobs)
        logits, settings = with_dense_rows(logits), tuple(map(Tensor.contiguous, settings))
    mask_stride = 0
    if allowed is not None:
        allowed = with_dense_rows(allowed)
        mask_stride = 4 * allowed.stride()[0]
    options = logits.data_ptr() % 16 == 0, allowed is not None, num_logprobs is not None
    launch, row_stride, vocab_size = _plan(logits.device, logits.dtype, logits.shape, logits.stride(), options)
    tokens = torch.empty_like(seed)
    if num_logprobs is None:
        launch(logits, row_stride, vocab_size, *settings, allowed, mask_stride, tokens, 0, None, None, None)
        return tokens
    logprobs = empty_logprobs(logits, num_logprobs)
    launch(logits, row_stride, vocab_size, *settings, allowed, mask_stride, tokens, num_logprobs, *logprobs)
    return tokens, *logprobs


def _fit_the_launcher(logits: Tensor, settings: tuple[Tensor, ...]) -> bool:
    """Whether all is well but perhaps the settings' dtypes and devices, which the launcher checks anyway."""
    if not (type(logits) is Tensor and logits.dtype in TYPES and logits.stride()[1:] == (1,)):
        return False
    batch_size, vocab_size = logits.shape
    shape = (batch_size,)
    for setting in settings:
        if not (type(setting) is Tensor and setting.shape == shape and setting.is_contiguous()):
            return False
    return vocab_size > 0


@lru_cache(4096)
def _plan(
    device: torch.device, dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...], options: tuple[bool, ...]
) -> tuple[Launch, int, int]:
    """With the stride of the rows in bytes, and their size in tokens."""
    (rows, vocab_size), (starts_aligned, masked, logprobs) = shape, options
    row_stride, row_bytes = strides[0] * dtype.itemsize, vocab_size * dtype.itemsize
    card, lines = card_of("logits", device), -(-row_bytes // (GROUPS * LINE_BYTES))
    if lines > MOST_LINES:
        raise NotImplementedError(f"takes rows of up to {MOST_LINES * GROUPS * LINE_BYTES >> 20} MiB")
    cluster, aligned = _cluster_size(card, rows), starts_aligned and not (row_stride | row_bytes) % 16
    layout = {"THREADS": THREADS, "CLUSTER": cluster, "LINES": lines, "ALIGNED": aligned, "CACHED": CACHED}
    defines = {"TYPE": TYPES[dtype], "MASKED": masked, "LOGPROBS": logprobs, **layout}
    return KERNEL.bind(rows * cluster, THREADS, shared_bytes=8 * CACHED, defines=defines), row_stride, vocab_size


def _cluster_size(card: Card, rows: int) -> int:
    """All blocks should run at once."""
    if card.capability < (9, 0):
        return 1
    spare = card.multiprocessors // max(rows, 1)
    if spare >= 32 and card.capability == (9, 0):  # 16 take most of a GPC, and not every GPC has room for them
        return 16
    return 8 if spare >= 4 else 2 if spare >= 2 else 1
