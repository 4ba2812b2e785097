"""The time and memory of `arena leaderboard` and `arena report` as solutions and stored runs grow."""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

import arena
from arena.boards import store
from arena.workspace import staleness

PROBLEM, ROOT = "top_k_sampling", Path(__file__).parent.parent


def fill(workspace: Path, solutions: int, runs: int) -> None:
    """Each run is a copy of the best committed one, under another name and with other times."""
    (board,) = [board for board in arena.leaderboard(PROBLEM, workspace=ROOT) if "H100" in board.hardware]
    model = [result for result in board.entries[0].results.values() if result.kind != "extra"]
    for run in range(runs):
        folder = workspace / "solutions" / f"candidate_{run % solutions}"
        if not folder.exists():
            shutil.copytree(ROOT / "solutions" / f"torch_{PROBLEM}", folder)
        own, slowness = staleness.of_sources(folder), random.uniform(1, 20)
        file = store.RunFile(workspace / "results", board.hardware, PROBLEM)
        for result in model:
            latency = result.latency_us and result.latency_us * slowness
            file.add(replace(result, solution=folder.name, files=result.files | own, latency_us=latency, seed=run))


def main() -> None:
    random.seed(0)
    for solutions, runs in (20, 100), (200, 1000), (2000, 10000):
        with tempfile.TemporaryDirectory() as workspace:
            fill(Path(workspace), solutions, runs)
            for words in ["leaderboard", "--problem", PROBLEM], ["report"]:
                began, command = time.perf_counter(), [sys.executable, "-m", "arena", *words]
                _, status, usage = os.wait4(subprocess.Popen(command, cwd=workspace, stdout=subprocess.DEVNULL).pid, 0)
                assert status == 0
                print(
                    solutions,
                    runs,
                    words[0],
                    f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss >> 10} MB",
                    flush=True,
                )


if __name__ == "__main__":
    main()
