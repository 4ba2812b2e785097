"""Confines a solution's processes with bubblewrap, and ends them when they pass a limit."""

import contextlib
import math
import os
import re
import resource
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from pathlib import Path

import psutil
from msgspec import Struct

from arena.outcomes.errors import UsageError

WATCH_SECONDS = 0.1
OLDEST_BUBBLEWRAP = 0, 8  # for --size and --disable-userns

_PACKAGE = Path(__file__).resolve().parent.parent
_SYSTEM = "/usr /bin /sbin /lib /lib64 /sys /etc/alternatives /etc/ld.so.cache"
_KEPT_VARIABLES = (
    "PATH LD_LIBRARY_PATH CUDA_HOME CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUTLASS_DIR OMP_NUM_THREADS"
    " PYTHONPYCACHEPREFIX"
)
_OWN_VARIABLES = {"HOME": "/tmp", "TMPDIR": "/tmp", "XDG_CACHE_HOME": "/tmp/cache", "USER": "arena", "LANG": "C.UTF-8"}

_INSTALL = (
    "`apt install bubblewrap` gives it from Debian 12 and Ubuntu 24.04 on;"
    " on an older system, build it from https://github.com/containers/bubblewrap"
)
_KERNEL_BARS = {
    ("kernel/apparmor_restrict_unprivileged_userns", "1"): (
        "AppArmor forbids user namespaces, as on Ubuntu 24.04. Save the profile `abi <abi/4.0>, profile bwrap {program}"
        " flags=(unconfined) {{ userns, }}` as /etc/apparmor.d/bwrap, and run `apparmor_parser -r` on that file as root"
    ),
    ("kernel/unprivileged_userns_clone", "0"): "Allow user namespaces with `sysctl kernel.unprivileged_userns_clone=1`",
    ("user/max_user_namespaces", "0"): "Allow user namespaces with `sysctl user.max_user_namespaces=15000`",
}
_IN_A_CONTAINER = (
    "It needs user namespaces. Docker allows them with"
    " `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
)


class Limits(Struct, frozen=True):
    memory_mib: int = 16384  # of all its processes, on the host
    processes: int = 64
    disk_mib: int = 2048  # in /tmp, and again in /dev/shm
    seconds: int = 1800  # for a whole verdict


class Sandbox:
    def __init__(self, limits: Limits, shown: Iterable[Path], hidden: Iterable[Path]) -> None:
        """`hidden` folders stay so even inside one that Python needs, apart from what is `shown` within them."""
        self.limits, self.breach = limits, ""
        self.readable = dict.fromkeys(_python_and_system(), True)
        self.readable |= {path.resolve(): False for path in [*hidden, _PACKAGE / "_builtin"]}
        self.readable |= dict.fromkeys(shown, True)
        self._ends_at = math.inf

    def start_clock(self) -> None:
        self._ends_at = time.monotonic() + self.limits.seconds

    @property
    def expired(self) -> bool:
        return time.monotonic() > self._ends_at

    def start(self, command: list[str], variables: dict[str, str], descriptor: int) -> "subprocess.Popen[bytes]":
        self.breach = ""
        nothing = subprocess.DEVNULL  # an inherited terminal or log could be reached from inside
        process = subprocess.Popen(
            [*self._bubblewrap(), *command],
            env=variables | _environment(),
            pass_fds=[descriptor],
            stdin=nothing,
            stdout=nothing,
            stderr=nothing,
            start_new_session=True,
        )
        threading.Thread(target=self._watch, args=[process], daemon=True).start()
        return process

    def restrict(self) -> str:
        """Python for the first process inside. These hold between two looks of the watcher."""
        size, tasks = self.limits.disk_mib << 20, 64 * max(self.limits.processes, os.cpu_count() or 1)
        wanted = {resource.RLIMIT_FSIZE: size, resource.RLIMIT_NPROC: tasks, resource.RLIMIT_CORE: 0}
        hard = {kind: resource.getrlimit(kind)[1] for kind in wanted}
        bounds = {kind: most if hard[kind] < 0 else min(most, hard[kind]) for kind, most in wanted.items()}
        return "import resource; " + "".join(f"resource.setrlimit({k}, ({n}, {n})); " for k, n in bounds.items())

    def require_usable(self) -> None:
        if lack := self.lack():
            raise UsageError(f"the sandbox does not work: {lack}")

    def lack(self) -> str | None:
        """What this machine lacks, and how to get it."""
        if not (program := shutil.which("bwrap")):
            return f"it needs bubblewrap 0.8 or later, and bwrap is not on the PATH. {_INSTALL}"
        if not (trial := _output_of([*self._bubblewrap(), sys.executable, "-c", ""])).returncode:
            return None
        version = re.search(r"(\d+)\.(\d+)", _output_of([program, "--version"]).stdout)
        if version and tuple(map(int, version.groups())) < OLDEST_BUBBLEWRAP:
            return f"it needs bubblewrap 0.8 or later, and {program} is {version[0]}. {_INSTALL}"
        remedies = [remedy for (name, value), remedy in _KERNEL_BARS.items() if _kernel_setting(name) == value]
        remedy = ". ".join(remedies).format(program=program) or _IN_A_CONTAINER
        return f"bubblewrap says {trial.stderr.strip()!r}. {remedy}"

    def _bubblewrap(self) -> list[str]:
        size = str(self.limits.disk_mib << 20)
        words = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--unshare-user", "--cap-drop", "ALL"]
        words += ["--disable-userns"] * os.path.exists("/proc/sys/user/max_user_namespaces")
        words += ["--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"]
        for device in Path("/dev").glob("nvidia*"):
            words += ["--dev-bind", str(device), str(device)]
        words += ["--size", size, "--tmpfs", "/tmp", "--size", size, "--tmpfs", "/dev/shm"]
        sealed = ["/", "/dev"]
        for path in sorted(self.readable, key=lambda path: len(path.parts)):
            inherited = next((self.readable[parent] for parent in path.parents if parent in self.readable), False)
            if self.readable[path] and not inherited:
                words += ["--ro-bind-try", str(path), str(path)]
            elif inherited and not self.readable[path] and path.is_dir():
                words += ["--tmpfs", str(path)]
                sealed.append(str(path))
        return [*words, *(word for path in sealed for word in ("--remount-ro", path)), "--chdir", "/tmp", "--"]

    def _watch(self, process: "subprocess.Popen[bytes]") -> None:
        """Limits on address space would break CUDA, and a control group needs rights that few have."""
        with contextlib.suppress(psutil.NoSuchProcess):
            outer = psutil.Process(process.pid)
            while process.poll() is None:
                if breach := self._breach(outer.children(recursive=True)):
                    self.breach = breach
                    process.kill()
                time.sleep(WATCH_SECONDS)

    def _breach(self, processes: list[psutil.Process]) -> str:
        if self.expired:
            return f"{self.limits.seconds} s"
        if len(processes) > self.limits.processes:
            return f"{self.limits.processes} processes"
        # Forked processes share pages. The exact count is slow, so it waits until the plain one is too high.
        most = self.limits.memory_mib << 20
        if _memory(processes, exact=False) > most and _memory(processes, exact=True) > most:
            return f"{self.limits.memory_mib} MiB of memory"
        return ""


def _output_of(command: list[str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, env=_environment(), capture_output=True, text=True, errors="replace")


def _kernel_setting(name: str) -> str | None:
    with contextlib.suppress(OSError):
        return Path("/proc/sys", name).read_text().strip()
    return None


def _memory(processes: list[psutil.Process], exact: bool) -> int:
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            resident = process.memory_info().rss
            with contextlib.suppress(psutil.AccessDenied):
                resident = process.memory_full_info().pss if exact else resident
            total += resident
    return total


def _environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _KEPT_VARIABLES.split() if name in os.environ} | _OWN_VARIABLES


def _python_and_system() -> list[Path]:
    """Of the path, only folders of installed packages: any other may be a user's own."""
    found = [*_SYSTEM.split(), sys.prefix, sys.base_prefix, os.path.dirname(sys.executable), str(_PACKAGE)]
    found += [os.path.join(sys.prefix, "pyvenv.cfg"), os.path.dirname(os.path.realpath(sys.executable))]
    found += [entry for entry in sys.path if os.path.isabs(entry) and any(Path(entry).glob("*.dist-info"))]
    for name in "CUDA_HOME", "CUTLASS_DIR", "LD_LIBRARY_PATH", "PYTHONPYCACHEPREFIX":
        found += os.environ.get(name, "").split(":")
    paths = [Path(entry) for entry in found if os.path.isabs(entry)]
    return [path for path in [*paths, *map(Path.resolve, paths)] if path != path.parent]
