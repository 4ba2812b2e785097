"""A result goes stale with what it really used, and `arena.load` trusts only what it should."""

import shutil
import subprocess
import sys

import pytest
import records

import arena
from arena.workspace.staleness import LIBRARY


def changes(**options):
    return arena.leaderboard("toy", **options)[0].entries[0].changes


def judge():
    (result,) = arena.run("toy", workloads=["small"], device="cpu")
    return result


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_linked_folders_helpers_and_all_that_a_reference_loads_count(submit, workspace, tmp_path):
    code = f"import sys\nsys.path.append({str(tmp_path / 'far')!r})\nimport helper\nfrom .linked import part\n"
    folder = submit("mine", f"{code}def run(x):\n    return x.softmax(1)\n")
    imports = "from . import (a,\n  b)\nfrom .pkg.mod import value\nopen(__file__[:-6] + 'ta' + 'ble.txt').read()\n"
    write(workspace / "reference/toy.py", f"{imports}def run(x):\n    return x.softmax(1)\n")
    used = [tmp_path / "far/helper.py", tmp_path / "elsewhere/part.py", folder / "kernel.cuh"]
    used += [workspace / "reference" / name for name in ("a.py", "b.py", "pkg/mod.py", "table.txt")]
    idle = [workspace / "reference/unused.py", folder / "notes.md"]
    for file in used + idle:
        write(file, "value = 1\n")
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    assert judge().status == "passed"
    for file in used + idle:
        write(file, "value = 2\n")
        assert [name.rpartition("/")[2] for name in changes()] == [file.name] * (file in used)
        write(file, "value = 1\n")
    write(workspace / "reference/a.py", '"""Words."""\n\nvalue = 1  # more words\n')
    assert changes() == []


def test_what_a_solution_writes_beside_itself_does_not_count(submit):
    code = """from pathlib import Path
here = Path(__file__).parent
def run(x):
    for name in "tuning.pkl", "calls.log":
        (here / name).write_text(((here / name).read_text() if (here / name).exists() else "") + "x")
    return x.softmax(1)
"""
    submit("mine", code)
    for _ in range(2):
        arena.run("toy", device="cpu")
        assert arena.leaderboard("toy")[0].entries[0].rank == 1


def test_an_edit_during_a_run_pins_no_verdict_on_the_other_code(submit):
    right = "def run(x):\n    return x.softmax(1)\n"
    submit("mine", right)
    arena.run("toy", device="cpu")
    submit("first", right)

    def edit(_):
        submit("mine", right.replace("x.softmax(1)", "x"))

    assert arena.run("toy", solutions=["first", "mine"], device="cpu", on_result=edit)[-1].failed
    submit("mine", right)
    assert not any(entry.failed or entry.stale for entry in arena.leaderboard("toy")[0].entries)


def test_a_built_in_solution_follows_only_the_library_files_that_it_uses(tmp_path):
    shutil.copytree(LIBRARY.parent, tmp_path / "arena")
    for name in "definitions", "reference", "solutions":
        shutil.copytree(LIBRARY.parent.parent / name, tmp_path / name)

    def code_of(words):
        return subprocess.run([sys.executable, "-m", "arena", *words.split()], cwd=tmp_path, capture_output=True)

    assert code_of("run --problem top_k_sampling --solution torch_top_k_sampling --workload b1-k50").returncode == 0
    for name in "__init__.py", "launch.py", "sampling/cuda_backend.py", "select/__init__.py", "sampling/__init__.py":
        with (tmp_path / "arena/kernels" / name).open("a") as file:
            file.write("EDITED = 1\n")
    assert b"after a change to library/sampling/__init__.py\n" in code_of("stale --problem top_k_sampling").stdout


@pytest.mark.parametrize("flaw", ["reuses", "fails at another size"])
def test_load_passes_over_an_entry_that_a_model_could_not_use(submit, workspace, flaw):
    submit("fast"), submit("slow", "def run(x):\n    return 'slow'\n")
    records.save_pass(workspace / "results", "fast", 11, hardware="cpu", reuses_output=flaw == "reuses")
    records.save_pass(workspace / "results", "slow", 99, hardware="cpu")
    if flaw != "reuses":
        records.save(
            workspace / "results", records.make("fast", status="incorrect", hardware="cpu", settings={"width": 9})
        )
    assert arena.load("toy", device="cpu")(None) == "slow"


def test_a_skip_for_memory_is_not_waived(submit, workspace):
    submit("mine")
    skip = records.make("mine", "small", status="skipped", failure=records.Failure(phase="load", code="no-memory"))
    records.save(workspace / "results", records.make("mine"), skip)
    assert arena.leaderboard("toy")[0].entries[0].unranked == "skipped on small"


def test_a_time_far_below_the_floor_is_flagged_and_an_invalid_last_line_named(submit, workspace, cli):
    submit("mine")
    file = records.save_pass(workspace / "results", "mine", 0.5)
    assert "far below the floor on large" in cli("leaderboard --problem toy").out
    with file.open("a") as opened:
        opened.write('{"format": 1, "problem": "toy"}')
    assert "line 3: passed over: not a result" in cli("leaderboard --problem toy").err


@pytest.mark.parametrize(
    ("name", "counts"), [("fast.py", True), ("deep/kernel.cu", True), ("tuned.json", True), ("README.md", False)]
)
def test_an_added_or_removed_file_counts(submit, workspace, name, counts):
    folder = submit("mine")
    records.save_pass(workspace / "results", "mine", 20.0)
    write(folder / name, "")
    assert changes() == [name] * counts
    records.save_pass(workspace / "results", "mine", 20.0)
    (folder / name).unlink()
    assert arena.leaderboard("toy")[0].entries[0].rank == 1  # by the first run
    shutil.move(sorted(workspace.glob("results/*/*/*"), key=lambda file: file.stat().st_mtime_ns)[0], workspace)
    assert changes() == [name] * counts


@pytest.mark.parametrize("doubt", ["upload", "sandboxed", "below the floor"])
def test_load_takes_a_doubtful_entry_only_by_name(submit, workspace, doubt):
    folder = submit("fast", "def run(x):\n    return 'fast'\n")
    submit("slow", "def run(x):\n    return 'slow'\n")
    fields = {"hardware": "cpu", "sandboxed": doubt == "sandboxed"}
    if doubt == "upload":
        folder = shutil.copytree(folder, workspace / "entries/toy/alice/fast")
        fields["path"] = "./entries/toy/alice/fast"
    records.save_pass(workspace / "results", "fast", 1 if doubt == "below the floor" else 11, **fields)
    records.save_pass(workspace / "results", "slow", 99, hardware="cpu")
    assert [arena.load("toy", named, device="cpu")(None) for named in (None, folder)] == ["slow", "fast"]


def test_a_run_outside_the_sandbox_earns_trust(submit, workspace):
    submit("mine", "def run(x):\n    return 'mine'\n")
    for sandboxed in False, True:
        records.save_pass(workspace / "results", "mine", 11, hardware="cpu", sandboxed=sandboxed)
    assert arena.load("toy", device="cpu")(None) == "mine"


def test_a_requirement_is_looked_up_without_being_imported(submit, workspace, cli, monkeypatch):
    monkeypatch.syspath_prepend(workspace)
    write(workspace / "planted/__init__.py", "raise SystemExit('it ran')")
    submit("mine", manifest="problem: toy\nrequires: [planted.part]\n")
    assert "it needs the module planted.part" in cli("doctor --device cpu").out
