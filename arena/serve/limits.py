"""What a server takes, and how it says no."""

from collections.abc import Sequence

from msgspec.structs import asdict

from arena.outcomes.errors import UsageError, unknown
from arena.processes import sandbox


class Refusal(UsageError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status  # of HTTP


class Limits(sandbox.Limits, frozen=True):
    upload_mib: int = 4
    files: int = 200
    queue: int = 256  # submissions that wait or run
    queue_a_token: int = 16
    rate: int = 60  # submissions an hour, for each token

    def require_room_for(self, files: int, size: int) -> None:
        if files > self.files:
            raise Refusal(413, f"past the limit of {self.files} files")
        if size > self.upload_mib << 20:
            raise Refusal(413, f"past the limit of {self.upload_mib} MiB in size")


def parse(pairs: Sequence[str]) -> Limits:
    """From words such as `rate=10`."""
    values = asdict(Limits())
    for name, _, value in (pair.partition("=") for pair in pairs):
        if name not in values:
            raise UsageError(f"--limit: {unknown('limit', name, values)}")
        if not (value.isdecimal() and 0 < int(value[:12]) < 1 << 31):
            raise UsageError(f"--limit {name}={value}: expected a whole number above 0")
        values[name] = int(value)
    return Limits(**values)
