"""Fresh Philox state for each call, which follows torch's seed and takes no launch."""

import threading

import torch
from torch import Tensor

from ..driver import current_stream
from ..scratch import Buffer, Scratch, capture_of

_OWN_STREAM = 0x746F706B << 32  # keeps the key apart from that of torch's own kernels
_lock = threading.Lock()
_replays = Scratch(torch.int64)


def random_state(probs: Tensor) -> tuple[int, int, Buffer | Tensor | None]:
    """A key and an offset. A CUDA graph repeats both, so it also gets a count of its replays for each row."""
    if (device := probs.get_device()) < 0:
        return _random_key(), 0, None
    if (stream := current_stream(device)) and capture_of(device, stream):
        return _random_key(), 0, _replays.of_stream(probs, len(probs))
    generator = torch.cuda.default_generators[device]
    with _lock:
        offset = generator.get_offset()
        generator.set_offset(offset + 4)
    return (generator.initial_seed() ^ _OWN_STREAM) & (1 << 63) - 1, offset, None


def _random_key() -> int:
    return int(torch.randint(1 << 62, (), device="cpu"))
