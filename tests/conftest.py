import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads; test processes run side by side

import pytest
import torch
from hypothesis import settings

from arena.cli import main
from arena.dispatch import local
from arena.processes.process import ForkServer
from arena.workspace import copying, files

TESTS = Path(__file__).parent
CHROMIUM = shutil.which("chromium-headless-shell") or shutil.which("chromium")  # the first starts much sooner

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def shared_server(tmp_path_factory):
    """One fork server for all runs in this process, which saves each an import of torch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        with ForkServer() as server:
            patch.setattr(local, "ForkServer", lambda: contextlib.nullcontext(server))
            yield server


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The current folder, with the problem `toy`."""
    root = Path(shutil.copytree(TESTS / "toy", tmp_path / "my workspace"))
    monkeypatch.chdir(root)
    return root


@pytest.fixture
def submit(workspace):
    def write(name, code="def run(x):\n    return x.softmax(1)\n", manifest="problem: toy\n"):
        folder = workspace / "solutions" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "run.py").write_text(code, encoding="utf-8")
        (folder / "solution.yaml").write_text(manifest, encoding="utf-8")
        return folder

    return write


@pytest.fixture
def entry(tmp_path):
    """A solution whose `run` is one function of a file under entries/."""

    def write(file, function):
        folder = tmp_path / function
        folder.mkdir(exist_ok=True)
        (folder / "run.py").write_text(f"{(TESTS / 'entries' / f'{file}.py').read_text()}\n\nrun = {function}\n")
        return folder

    return write


@pytest.fixture
def altered(tmp_path):
    """A copy of a shipped solution with one piece of text replaced."""

    def write(name, old, new):
        folder = tmp_path / "altered"
        files.create(folder, copying.files_of(TESTS.parent / "solutions" / name))
        (file,) = [file for file in folder.glob("*.*") if old in file.read_text()]
        file.write_text(file.read_text().replace(old, new))
        return folder

    return write


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def statuses(self):
        return {(result["solution"], result["workload"]): result["status"] for result in self.json["results"]}


@pytest.fixture
def cli(capsys):
    """Runs `arena` in this process. The first argument is split at spaces."""

    def run(words, *more):
        capsys.readouterr()
        return Finished(main([*words.split(), *map(str, more)]), *capsys.readouterr())

    return run
