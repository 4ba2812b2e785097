"""Every command and flag."""

import argparse
import math
from typing import Any, NoReturn

from arena.judge.job import COMPILE_TIMEOUT, TIMEOUT
from arena.outcomes.errors import UsageError
from arena.serve import client


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _percentage(text: str) -> float:
    try:
        if 0 <= (value := float(text.removesuffix("%"))) < math.inf:
            return value / 100
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a percentage such as 3%, not {text!r}")


_SWITCH: dict[str, Any] = {"action": "store_true"}
_MANY: dict[str, Any] = {"action": "append", "default": []}
_SECONDS: dict[str, Any] = {"type": float, "metavar": "SECONDS"}

_FLAGS: dict[str, dict[str, Any]] = {
    "name": {"metavar": "NAME", "help": "of the new folder under solutions/"},
    "path": {"metavar": "PATH", "help": "a Trace set, or files of SOL-ExecBench, KernelBench or reference-kernels"},
    "script": {"nargs": "*", "metavar": "SCRIPT", "help": "a Python file; its own arguments follow --"},
    "old": {"metavar": "OLD", "help": "a solution, or a results folder"},
    "new": {"metavar": "NEW", "help": "another of the same kind"},
    "action": {"choices": ["add", "list", "revoke"]},
    "owner": {"metavar": "NAME", "nargs": "?", "help": "whose token it is"},
    "entry": {"metavar": "OWNER/NAME", "help": "as its results name it"},
    "--host": {"default": "127.0.0.1", "help": "default: %(default)s"},
    "--port": {"type": int, "default": 8000, "help": "default: %(default)s"},
    "--limit": {**_MANY, "metavar": "NAME=VALUE", "help": "change one of the server's limits; repeatable"},
    "--no-sandbox": {**_SWITCH, "help": "run submitted code with your own rights"},
    "--problem": {"metavar": "P", "help": "a problem's name"},
    "--language": {
        "type": str.lower,
        "choices": ["torch", "triton", "cuda"],
        "help": "of the starter's kernel; default: torch",
    },
    "--dtype": {
        "type": str.lower,
        "choices": ["float32", "float16", "bfloat16"],
        "help": "of a KernelBench model's floats; default: its own",
    },
    "--from": {"dest": "source", "metavar": "SOLUTION", "help": "copy this solution, by name or path"},
    "--all": {**_SWITCH, "help": "every problem, instead of --problem"},
    "--solution": {**_MANY, "metavar": "NAME_OR_PATH", "help": "a name, folder or file; repeatable; default: all"},
    "--workload": {
        **_MANY,
        "metavar": "NAME",
        "help": "repeatable; a name or a glob; drawn/7 is one draw; default: all but extras",
    },
    "--extra": {**_SWITCH, "help": "add the extra workloads"},
    "--device": {"help": "cpu, cuda or cuda:N; run and check take several, with commas; default: a GPU if any"},
    "--seed": {"type": int, "help": "default: a fresh one, which is printed"},
    "--timeout": {**_SECONDS, "default": TIMEOUT, "help": "for loading, and for each workload (%(default)g)"},
    "--compile-timeout": {**_SECONDS, "default": COMPILE_TIMEOUT, "help": "for each first call (%(default)g)"},
    "--set": {**_MANY, "metavar": "KEY=VALUE", "help": "override it in every workload; KEY=1,2,4 sweeps"},
    "--grid": {"metavar": "NAME", "help": "a sweep that the definition names"},
    "--sandbox": {**_SWITCH, "help": "confine each solution, or each imported file, with bubblewrap"},
    "--effort": {"type": float, "default": 1, "metavar": "N", "help": "N times the draws and the drawn workloads"},
    "--strict": {**_SWITCH, "help": "count a skip as a failure"},
    "--quick": {**_SWITCH, "help": "few calls, smallest workload first, stop at a failure; never stored or ranked"},
    "--resume": {**_SWITCH, "help": "skip what has a current result"},
    "--ray": {"metavar": "ADDRESS", "help": "judge on this Ray cluster"},
    "--junit": {"metavar": "FILE", "help": "write JUnit XML there"},
    "--fail-slower": {"type": _percentage, "default": 0.03, "metavar": "PERCENT", "help": "default: 3%%"},
    "--input-set": {"type": int, "metavar": "N", "help": "as a failure's place names it; default: 0"},
    "--under": {"metavar": "TOOL", "help": "pdb, or a command such as ncu or 'compute-sanitizer --tool racecheck'"},
    "--baseline": {**_MANY, "metavar": "NAME", "help": "for speed-ups; repeatable; default: the fastest rival"},
    "--repository": {"metavar": "URL", "help": "for readers to clone; default: the git remote `origin`"},
    "--markdown": {**_SWITCH, "help": "a page that works as an agent's whole prompt"},
    "--results": {"metavar": "DIR", "help": "default: results/ in the workspace"},
    "--out": {"metavar": "DIR", "help": "the folder to write; for a report, by default the results folder"},
    "--workspace": {"default": ".", "metavar": "DIR", "help": "holds your definitions/, reference/ and solutions/"},
    "--json": {**_SWITCH, "help": "print one JSON object, and nothing else on stdout"},
}

_JOB = "--workload --extra --device --seed --timeout --compile-timeout --set --effort"
_VERDICT = f"--problem --all --solution {_JOB} --grid --sandbox --strict --quick --ray --junit --results"

# A flag that ends in ! is required.
_COMMANDS = [
    ("run", "judging.run", f"{_VERDICT} --resume", "check, time and store, then print the leaderboard"),
    ("check", "judging.run", _VERDICT, "only check; time and store nothing"),
    ("leaderboard", "inspecting.leaderboard", "--problem! --results", "print the stored results; needs no GPU"),
    ("stale", "inspecting.stale", "--problem --results", "name the stored results that are out of date; exit 1 if any"),
    (
        "report",
        "inspecting.report",
        "--results --out --baseline --repository",
        "write the results as HTML, Markdown and CSV",
    ),
    ("list", "inspecting.problems", "--problem", "list the problems, with their workloads and solutions"),
    ("show", "inspecting.show", "--problem! --markdown --results", "print a problem's statement"),
    ("new", "authoring.new", "name --problem --language --from", "start a solution"),
    ("validate", "authoring.validate", f"--problem {_JOB} --quick", "check a problem's own checks"),
    ("compare", "judging.compare", f"old new --problem --all {_JOB} --sandbox --fail-slower --junit", "gate a change"),
    (
        "profile",
        "authoring.profile",
        "script --problem --solution --workload --device --seed --set --input-set --under --results",
        "list a script's costliest modules; or show one call's launches, or hand it to a profiler or debugger",
    ),
    (
        "import",
        "exchanging.import_set",
        "path --sandbox --dtype",
        "add another benchmark's problems to the workspace",
    ),
    ("export", "exchanging.export_set", "--problem! --out! --results", "write a problem as a FlashInfer Trace set"),
    (
        "serve",
        "serving.serve",
        "--host --port --device --ray --seed --timeout --compile-timeout --limit --no-sandbox --results --repository",
        "take submissions over HTTP, judge them in a sandbox, and serve the report",
    ),
    ("token", "serving.token", "action owner", "add, list or revoke the server's tokens"),
    ("remove", "serving.remove", "entry --problem! --results", "remove a submitted entry and its results"),
    ("submit", "serving.submit", "", "send a solution to a server, and wait for its verdict"),
    ("doctor", "inspecting.doctor", "--device", "show the versions, the GPU, and what will be skipped"),
]


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="arena", description="Checks, times and ranks GPU kernels.", allow_abbrev=False)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, handler, flags, summary in _COMMANDS:
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(handler=handler)
        if name == "import":
            command.add_argument("--timeout", **_SECONDS, default=60, help="for each problem's code (%(default)g)")
        if name == "submit":
            client.add_arguments(command)
        for flag in [*flags.split(), "--workspace", "--json"]:
            required: dict[str, Any] = {"required": True} if flag.endswith("!") else {}
            command.add_argument(flag.rstrip("!"), **_FLAGS[flag.rstrip("!")] | required)
    return top
