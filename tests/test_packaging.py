import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_a_wheel_works_in_an_empty_folder_and_holds_the_committed_results(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    assert {file.name.partition("-")[0] for file in (tmp_path / "site").iterdir()} == {"arena", "kernel_arena"}
    (tmp_path / "empty").mkdir()

    def arena(words):
        command, environment = [sys.executable, "-m", "arena", *words.split()], {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(command, cwd=tmp_path / "empty", env=os.environ | environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    chosen = "--solution torch_top_k_sampling --workload b1-k50 --device cpu"
    assert json.loads(arena(f"run --problem top_k_sampling --json {chosen}"))["results"][0]["latency_us"]
    assert (tmp_path / "empty/results/cpu/top_k_sampling/leaderboard.md").exists()
    packed = tmp_path / "site/arena/_builtin/results"
    assert b"cuda_top_k_sampling" in arena(f"leaderboard --problem top_k_sampling --json --results {packed}")
    assert not list(packed.parent.glob("solutions/*/__pycache__"))
