"""serve, token, remove and submit."""

from argparse import Namespace

from arena.cli.common import Outcome
from arena.dispatch import listed_devices
from arena.judge.job import Options, require_valid
from arena.outcomes.errors import HarnessError, UsageError
from arena.present import origins, terminal
from arena.serve import client, entries, limits
from arena.serve.database import Database
from arena.workspace.catalog import Workspace


def serve(arguments: Namespace) -> Outcome:
    from arena.serve import server
    from arena.serve.judges import Setup

    space = Workspace(arguments.workspace)
    require_valid(arguments.seed or 0, arguments.timeout, arguments.compile_timeout)
    options = Options(seed=arguments.seed, timeout=arguments.timeout, compile_timeout=arguments.compile_timeout)
    options["sandbox"] = not arguments.no_sandbox
    devices: list[str | None] = [*listed_devices(arguments.device)] if arguments.device else [None]
    results = space.results(arguments.results).resolve()
    repository = origins.repository(space.root, arguments.repository)
    setup = Setup(space.root, results, devices, arguments.ray, options, limits.parse(arguments.limit), repository)
    server.serve(setup, arguments.host, arguments.port)
    return 0, {}


def token(arguments: Namespace) -> Outcome:
    if (arguments.action == "list") == bool(arguments.owner):
        raise UsageError("expected `token add NAME`, `token revoke NAME` or `token list`")
    database = Database(Workspace(arguments.workspace).root)
    if arguments.action == "add":
        made = database.add_token(arguments.owner)
        terminal.say("It is shown only now. Its holder sets ARENA_TOKEN to it.", stderr=True)
        if not arguments.json:
            terminal.say(made)
        return 0, {"token": made}
    if arguments.action == "revoke":
        database.revoke(arguments.owner)
    for owner, count in (owners := database.owners()).items():
        terminal.say(f"{owner}: {f'{count} in force' if count else 'revoked'}")
    return 0, {"tokens": owners}


def remove(arguments: Namespace) -> Outcome:
    space = Workspace(arguments.workspace)
    removed = entries.remove(space.root, space.results(arguments.results), arguments.problem, arguments.entry)
    terminal.say(f"Removed {removed} and its results.")
    return 0, {"removed": removed}


def submit(arguments: Namespace) -> Outcome:
    try:
        return client.submit(arguments)
    except client.Refused as error:
        raise (HarnessError if isinstance(error, client.Unreachable) else UsageError)(str(error)) from None
