"""A real server on the loopback address, with real bubblewrap."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
import records

import arena
from arena.serve import client
from arena.serve.database import Database

pytestmark = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
RIGHT = "def run(x):\n    return x.softmax(1)\n"
SLOW = "import time\ndef run(x):\n    time.sleep(0.3 * (len(x) == 3))\n    return x.softmax(1)\n"


class Server:
    def __init__(self, workspace):
        self.workspace, self.process = workspace, None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, *flags):
        self.process = subprocess.Popen([sys.executable, "-m", "arena", "serve", f"--port={self.port}", *flags])
        client.Server(self.url, "none").ask_patiently("problems")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def token(self, owner):
        return Database(self.workspace).add_token(owner)

    def get(self, path):
        """Asks again while the server says that newer pages are on their way."""
        while True:
            try:
                answer = urlopen(f"{self.url}/{path}")
                if "Refresh" not in answer.headers:
                    return answer.read().decode()
            except HTTPError as error:
                if "Refresh" not in error.headers:
                    raise
            time.sleep(0.2)

    def post(self, token, **fields):
        body = json.dumps({"problem": "toy", "files": {"run.py": RIGHT}} | fields).encode()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        try:
            return 202, json.load(urlopen(Request(f"{self.url}/api/submissions", body, headers)))
        except HTTPError as refusal:
            return refusal.code, json.load(refusal)["detail"]


@pytest.fixture
def server(workspace):
    yield (found := Server(workspace))
    found.stop()


def verdict_of(server, token, **fields):
    return client.follow(client.Server(server.url, token), server.post(token, **fields)[1]["id"])


def page_of(server, name):
    link = re.search(rf'href="(entry-[^"]*)">[^<]*{name}<', server.get("cpu/toy/"))
    return server.get(f"cpu/toy/{link[1]}")


def test_an_entry_is_judged_ranked_shown_owned_and_removed(server, submit, workspace, tmp_path, cli, monkeypatch):
    server.start("--seed=7", "--device=cpu")
    monkeypatch.setenv("ARENA_TOKEN", token := cli("token add alice --json").json["token"])
    assert token.encode() not in (workspace / "server/arena.sqlite").read_bytes()
    folder = submit("mine", RIGHT, "problem: toy\nauthor: Kernel arena\n")
    finished = cli(f"submit --problem toy --to {server.url} --json", folder)
    assert (finished.code, finished.json["rank"], finished.json["results"][0]["seed"]) == (0, 1, 7)
    assert "mine</a> (alice)" in server.get("")
    assert "/api/submissions" in json.loads(server.get("openapi.json"))["paths"]

    (tmp_path / "submit.py").write_text(server.get("submit.py"))
    (tmp_path / "mine.py").write_text("def run(x):\n    return x\n")
    bare = [sys.executable, "-I", "-S", tmp_path / "submit.py", "--to", server.url]
    as_bob = {"env": os.environ | {"ARENA_TOKEN": server.token("bob")}, "capture_output": True, "text": True}
    wrong = subprocess.run([*bare, tmp_path / "mine.py", "--problem", "toy"], **as_bob)
    assert (wrong.returncode, "Not ranked: incorrect" in wrong.stdout) == (1, True)
    assert subprocess.run([*bare, "--id", finished.json["id"]], **as_bob).returncode == 2
    assert cli(f"submit --problem toy --to {server.url} --check --name unseen", folder).code == 0
    assert [(e.solution, e.rank) for e in arena.leaderboard("toy")[0].entries] == [
        ("alice/mine", 1),
        ("bob/mine", None),
    ]

    assert (cli("remove mine --problem toy").code, cli("remove alice/mine --problem toy").code) == (2, 0)
    assert "alice" not in server.get("cpu/toy/")
    assert cli("token revoke alice").code == 0
    assert cli(f"submit --problem toy --to {server.url}", folder).code == 2


def test_each_refusal_says_why(server, submit, cli, monkeypatch):
    server.start(
        "--device=cpu", "--limit=files=3", "--limit=upload_mib=1", "--limit=queue_a_token=2", "--limit=queue=3"
    )
    token = server.token("alice")
    refusals = [
        (401, "token", server.post("guess")),
        (413, "3 files", server.post(token, files=dict.fromkeys("abcd", ""))),
        (413, "3 files", server.post(token, files=dict.fromkeys(map(str, range(150_000)), ""))),
        (422, "nearest", server.post(token, problem="toy" * 500_000)),
        (413, "1 MiB", server.post(token, files={"run.py": "#" * (3 << 19)})),
        (422, "no run.py", server.post(token, files={})),
        (422, "nearest is 'toy'", server.post(token, problem="toi")),
        (422, "name", server.post(token, name="../up")),
        (422, "seed", server.post(token, seed=1)),
        (422, "solution.yaml", server.post(token, files={"run.py": "", "solution.yaml": "{"})),
        *((422, "path", server.post(token, files={"run.py": "", p: ""})) for p in ("../x", "/x", "run.py/x", "a\0")),
    ]
    assert [(status, cause in reason) for _, cause, (status, reason) in refusals] == [(s, True) for s, _, _ in refusals]
    first, again = (server.post(token, files={"run.py": SLOW}, request_id="same")[1]["id"] for _ in range(2))
    assert (first, server.post(token)[0], server.post(token)[0]) == (again, 202, 429)
    assert [server.post(server.token("bob"))[0] for _ in range(2)] == [202, 429]
    monkeypatch.setenv("ARENA_TOKEN", token)
    (submit("linked") / "link").symlink_to(Path.cwd() / "definitions")
    assert "is a link" in cli(f"submit solutions/linked --problem toy --to {server.url}").err
    assert "another server" in cli("serve --port 0").err


def test_a_submission_survives_a_kill_and_is_stored_once(server, workspace):
    server.start("--device=cpu", "--limit=rate=1")
    asking = client.Server(server.url, token := server.token("alice"))
    identifier = server.post(token, files={"run.py": SLOW})[1]["id"]
    assert "rate limit" in server.post(token)[1]
    while not (so_far := asking.ask(f"submissions/{identifier}"))["results"]:
        time.sleep(0.05)
    server.stop()
    assert so_far["state"] == "running"
    server.start("--device=cpu")
    assert client.follow(asking, identifier)["exit_code"] == 0
    assert [record.workload for record in records.read(workspace / "results", "toy")] == ["large", "small"]


def test_the_server_refuses_to_start_without_a_sandbox(workspace, cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    finished = cli("serve --port 0")
    assert (finished.code, "--no-sandbox" in finished.err) == (2, True)


def test_the_database_of_the_last_release_opens_whole(server, workspace):
    shutil.copytree(Path(__file__).with_name("released") / "991ae1f", workspace, dirs_exist_ok=True)
    waiting = {submission.owner: submission.id for submission in Database(workspace).unfinished()}
    server.start("--device=cpu")
    assert client.follow(client.Server(server.url, "arena_sample-of-alice"), waiting["alice"])["exit_code"] == 0
    assert "revoked" in Database(workspace).find(waiting["bob"], "bob")[0].verdict
    ranked = {entry.solution: bool(entry.rank) for entry in arena.leaderboard("toy")[0].entries}
    assert ranked == {"local": True, "mine": True, "waiting": True, "wrong": False}


def test_a_bad_upload_or_record_harms_only_itself_and_a_page_shows_what_ran(server, workspace):
    (workspace / "results/cpu/toy").mkdir(parents=True)
    (workspace / "results/cpu/toy/merged.jsonl").write_text("<<<<<<< HEAD\n")
    server.start("--device=cpu")
    token, built_in = server.token("alice"), "from arena.kernels import {0}\n\nrun = {0}\n"
    assert verdict_of(server, token, name="typo", files={"run.py": built_in.format("misspelt")})["exit_code"] == 1
    files = {"run.py": f"own_mark = 1\n{RIGHT}", "table.dat": "table_mark"}
    assert verdict_of(server, token, name="mine", files=files, binary_files={"blob.bin": "AAAA"})["rank"] == 1
    assert all(mark in page_of(server, "mine") for mark in ("own_mark", "table_mark", "blob.bin", "Rank 1"))

    skipped = verdict_of(server, token, name="mine", files={"run.py": "other_mark = 1\nraise NotImplementedError"})
    assert "earlier mine stays" in skipped["verdict"]
    assert "own_mark" in page_of(server, "mine")
    with pytest.raises(arena.UsageError, match="loaded only by name"):
        arena.load("toy", device="cpu")


def test_revoking_a_token_drops_its_running_and_waiting_work(server, workspace, cli):
    server.start("--device=cpu")
    token, hangs = server.token("alice"), {"run.py": "import time\ntime.sleep(250)"}
    running, _ = (server.post(token, name=name, files=hangs)[1]["id"] for name in "ab")
    while Database(workspace).find(running, "alice")[0].state != "running":
        time.sleep(0.05)
    cli("token revoke alice")
    assert verdict_of(server, server.token("bob"))["rank"] == 1
    assert [entry.source for entry in arena.leaderboard("toy")[0].entries] == ["./entries/toy/bob/solution"]


def test_two_files_named_run_get_their_folders_names(submit):
    paths = [submit("a") / "run.py", submit("b") / "run.py", submit("c")]
    assert list(map(client.default_name, paths)) == ["a", "b", "c"]
