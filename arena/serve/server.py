"""`arena serve`: checks the set-up, then runs the judges and the web server until it is stopped."""

import logging
import multiprocessing
import socket
import subprocess
import sys

import filelock

from arena.boards import store
from arena.outcomes.errors import UsageError
from arena.processes.sandbox import Sandbox
from arena.serve.database import Database
from arena.serve.judges import Judges, Setup

log = logging.getLogger("arena")

# In a process of its own, so that the server holds neither torch nor a GPU.
_TRY_DEVICES = """
import sys
from arena.outcomes.errors import UsageError
from arena.timing.device import Device
try:
    print(", ".join(Device(name or None).hardware for name in sys.argv[1:]))
except UsageError as error:
    sys.exit(str(error))
"""


def serve(setup: Setup, host: str, port: int) -> None:
    if not setup.options.get("sandbox"):
        log.warning("There is no sandbox: submitted code runs with your rights.")
    elif not setup.ray:
        try:
            Sandbox(setup.limits, [], []).require_usable()
        except UsageError as error:
            raise UsageError(f"{error}. --no-sandbox runs submitted code with your own rights") from None
    try:
        import python_multipart  # noqa: F401
        import uvicorn

        from arena.serve import app
    except ImportError:
        raise UsageError("the server needs more packages: pip install 'kernel-arena[serve]'") from None
    store.require_writable(setup.results)
    database = Database(setup.workspace)
    try:
        with filelock.FileLock(database.folder / "lock", blocking=False), _listening(host, port) as listener:
            hardware = setup.ray or _hardware(setup.devices)
            (judges := Judges(setup, database)).start()
            address = f"[{host}]" if ":" in host else host
            log.info("Judging on %s. Listening at http://%s:%d", hardware, address, listener.getsockname()[1])
            try:
                uvicorn.Server(uvicorn.Config(app.create(judges), log_level="warning")).run([listener])
            finally:
                judges.stopping = True
                for judge in multiprocessing.active_children():
                    judge.kill()
    except filelock.Timeout:
        raise UsageError(f"{setup.workspace}: another server runs in this workspace") from None


def _listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=512
        )
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen at {host}, port {port}: {error}") from None


def _hardware(devices: list[str | None]) -> str:
    if set(devices) == {"cpu"}:
        return "cpu"
    command = [sys.executable, "-c", _TRY_DEVICES, *(device or "" for device in devices)]
    trial = subprocess.run(command, capture_output=True, text=True)
    if trial.returncode:
        raise UsageError(trial.stderr.strip())
    if trial.stderr:
        log.warning("%s", trial.stderr.strip())
    return trial.stdout.strip()
