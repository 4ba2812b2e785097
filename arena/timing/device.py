"""The device of a run: its name, its lock and what disturbs it."""

import logging
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import filelock
import psutil
import pynvml
import torch

from arena.outcomes.errors import UsageError

log = logging.getLogger("arena")

OLDEST_CUDA_DRIVER = 12050  # for the calls that describe a graph and its kernels
_THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


class Device:
    def __init__(self, wanted: str | None) -> None:
        name = (wanted or ("cuda" if torch.cuda.is_available() else "cpu")).lower()
        if not re.fullmatch(r"cpu|cuda(:\d{1,4})?", name):
            raise UsageError(f"--device {wanted}: expected cpu, cuda or cuda:N")
        self.type, _, index = name.partition(":")
        self.name = self.hardware = "cpu"
        self.versions = {"torch": str(torch.__version__)}
        self.handle = None
        with suppress(PackageNotFoundError):
            self.versions["triton"] = version("triton")
        if self.type == "cuda":
            self._open_gpu(int(index or 0))
        elif not wanted and (reason := _unusable_gpu()):
            log.warning("The CPU is used%s", reason)

    def _open_gpu(self, index: int) -> None:
        if index >= torch.cuda.device_count() or not torch.cuda.is_available():
            seen = f"torch {torch.__version__} sees {torch.cuda.device_count()} CUDA GPUs"
            raise UsageError(f"--device cuda:{index}: {seen}{_unusable_gpu()}")
        if torch.version.hip:
            raise UsageError(f"cuda:{index} is an AMD GPU, and the clock needs NVIDIA's driver; give --device cpu")
        properties = torch.cuda.get_device_properties(index)
        # Only the UUID means the same GPU under every CUDA_VISIBLE_DEVICES.
        self.name, self.hardware, self.uuid = f"cuda:{index}", properties.name, f"GPU-{properties.uuid}"
        try:
            pynvml.nvmlInit()
            if pynvml.nvmlSystemGetCudaDriverVersion() < OLDEST_CUDA_DRIVER:
                raise UsageError("the NVIDIA driver must support CUDA 12.5 or later")
            self.versions["driver"] = pynvml.nvmlSystemGetDriverVersion()
            self.handle = pynvml.nvmlDeviceGetHandleByUUID(self.uuid)
        except pynvml.NVMLError as error:  # as in a MIG slice, or a container without the right
            log.warning("NVML says %r, so throttling and other processes on %s go unseen", str(error), self.name)

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Waits for other runs on this GPU, from any user or workspace."""
        if self.type == "cpu":
            yield
            return
        lock = filelock.FileLock(Path(tempfile.gettempdir(), f"kernel-arena-{self.uuid}.lock"), mode=0o666)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.info("Waiting for another run to leave %s", self.name)
            lock.acquire()
        try:
            with torch.cuda.device(self.name):
                yield
        finally:
            lock.release()

    def free_bytes(self) -> int:
        if self.type == "cpu":
            return psutil.virtual_memory().available
        return torch.cuda.mem_get_info(self.name)[0] + torch.cuda.memory_reserved(self.name)

    def disturbance(self, own_processes: int) -> str | None:
        """As far as NVML will tell."""
        if self.handle is None:
            return None
        with suppress(pynvml.NVMLError):
            reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(self.handle)
            for bit, cause in _THROTTLES.items():
                if reasons & bit:
                    return f"the GPU was throttled ({cause})"
        with suppress(pynvml.NVMLError):
            # Inside a container the ids of processes cannot be compared.
            if len(pynvml.nvmlDeviceGetComputeRunningProcesses(self.handle)) > own_processes:
                return "another process was on the GPU"
        return None


def _unusable_gpu() -> str:
    """The end of a sentence, if the driver has a GPU that torch cannot use."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    try:
        pynvml.nvmlInit()
        name = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0))
        major, minor = divmod(pynvml.nvmlSystemGetCudaDriverVersion() // 10, 100)
    except pynvml.NVMLError:
        return ""
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU alone"
    return f"; torch cannot use the {name}: it is built for {build}, and the driver supports CUDA {major}.{minor}"
