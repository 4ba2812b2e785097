"""What `arena serve` adds to a verdict, 50 clients at once, and a kill in mid-verdict. Name parts to run only those."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from arena.boards import store
from arena.serve import client
from arena.serve.database import Database
from arena.workspace.catalog import Workspace

TOY = Path(__file__).parent.parent / "tests" / "toy"
RUN = "def run(x):\n    return x.softmax(1)\n"


class Served:
    def __init__(self, root: Path) -> None:
        self.root = root
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen([sys.executable, "-m", "arena", "serve", f"--port={self.port}"], cwd=self.root)
        client.Server(f"http://127.0.0.1:{self.port}", "none").ask_patiently("problems")

    def submit(self, folder: Path, problem: str, owner: str) -> subprocess.Popen[bytes]:
        words = [str(folder), "--problem", problem, "--to", f"http://127.0.0.1:{self.port}", "--json"]
        variables = os.environ | {"ARENA_TOKEN": Database(self.root).add_token(owner)}
        command = [sys.executable, client.__file__, *words]
        return subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def overhead(served: Served, mine: Path) -> None:
    for _ in range(3):
        began = time.perf_counter()
        local = [sys.executable, "-m", "arena", "run", "--problem=toy", f"--solution={mine}", "--results=local"]
        subprocess.run(local, cwd=served.root, check=True, capture_output=True)
        between = time.perf_counter()
        served.submit(mine, "toy", "one").communicate()
        print(f"arena run: {between - began:.1f} s, submit: {time.perf_counter() - between:.1f} s")


def kernels(served: Served, mine: Path) -> None:
    """Needs a GPU."""
    for language in "triton", "cuda":
        new = [sys.executable, "-m", "arena", "new", language, "--problem=toy", f"--language={language}"]
        subprocess.run(new, cwd=served.root, check=True, capture_output=True)
        print(served.submit(served.root / "solutions" / language, "toy", "one").communicate()[1].decode())


def crowd(served: Served, mine: Path) -> None:
    began, clients = time.perf_counter(), [served.submit(mine, "toy", f"client{number}") for number in range(50)]
    for each in clients:
        assert each.stderr
        each.stderr.readline()
    print(f"all 50 were accepted after {time.perf_counter() - began:.1f} s")
    answers = []
    for _ in range(20):
        asked = time.perf_counter()
        client.Server(f"http://127.0.0.1:{served.port}", "none").ask("problems/toy")
        answers.append(time.perf_counter() - asked)
    passed = sum(json.loads(each.communicate()[0])["exit_code"] == 0 for each in clients)
    print(f"a question took {median(answers):.2f} s meanwhile; {passed} passed in {time.perf_counter() - began:.0f} s")


def kill(served: Served, mine: Path) -> None:
    waiting = served.submit(mine, "toy", "killed")
    assert waiting.stderr
    while b"large" not in waiting.stderr.readline():
        pass
    served.process.kill()
    served.process.wait()
    began = time.perf_counter()
    served.start()
    verdict = json.loads(waiting.communicate()[0])["verdict"]
    stored = [
        r.workload for r in store.read(Workspace(served.root), "toy", served.root / "results") if r.author == "killed"
    ]
    print(f"{time.perf_counter() - began:.1f} s after the kill: {verdict} Stored: {stored}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Path(shutil.copytree(TOY, Path(scratch, "workspace")))
        Path(scratch, "mine.py").write_text(RUN)
        server = Served(workspace)
        try:
            for name in sys.argv[1:] or ["overhead", "kill", "crowd"]:
                globals()[name](server, Path(scratch, "mine.py"))
        finally:
            server.process.kill()
