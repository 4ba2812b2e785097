"""The judge's own speed and steadiness on a GPU. Name parts to run only those."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

import arena
from arena.authoring import starter
from arena.dispatch.local import opened
from arena.inspecting import comparison
from arena.judge.job import plan
from arena.workspace.catalog import Workspace

PROBLEM, BEST = "top_k_sampling", "cuda_top_k_sampling"


def verdict(scratch: Path) -> None:
    """The whole command, several times with one seed."""
    runs = []
    for number in range(8):
        began, results = time.perf_counter(), scratch / str(number)
        words = ["--problem", PROBLEM, "--solution", BEST, "--results", str(results)]
        subprocess.run([sys.executable, "-m", "arena", "run", "--seed", "1", *words], check=True, capture_output=True)
        print(f"full verdict: {time.perf_counter() - began:.1f} s")
        found = arena.leaderboard(PROBLEM, results=results)[0].entries[0].results
        runs.append({name: result.latency_us for name, result in found.items() if result.latency_us})
    for name in runs[0]:
        times = [run[name] for run in runs]
        print(name, *times, f"slowest / fastest: {max(times) / min(times) - 1:+.1%}")


def quick(scratch: Path) -> None:
    with arena.Judge(PROBLEM) as judge:
        for name, body in [("wrong", "probs.argmin(1)"), ("typo", "(")] * 2:
            (scratch / "run.py").write_text(f"def run(probs, top_k):\n    return {body}\n")
            for solution in scratch, BEST:
                began, status = time.perf_counter(), judge.run(solution, quick=True)[-1].status
                seconds = time.perf_counter() - began
                print(f"quick, {name if solution == scratch else 'right'}: {status} in {seconds:.2f} s")


def leaks(scratch: Path) -> None:
    bodies = ["(", "probs.argmin(1)", "1 / 0", "probs.argmax(1)"]
    with arena.Judge(PROBLEM) as judge:
        for number in range(1, 201):
            (scratch / "run.py").write_text(f"def run(probs, top_k):\n    return {bodies[number % 4]}\n")
            judge.run(scratch, quick=True)
            if number in (20, 200):
                me, gpu = psutil.Process(), torch.cuda.memory_allocated() >> 20
                held = f"{me.memory_info().rss >> 20} MB, {gpu} MB on the GPU, {me.num_fds()} descriptors"
                print(f"after {number}: {held}, {len(me.children(recursive=True))} processes")


def gate(scratch: Path) -> None:
    """One comparison with a planted slowdown, then 20 of identical code."""
    space = Workspace(".")
    planted = starter.copy(Workspace(scratch), "planted", BEST, PROBLEM)
    launcher = planted / "run.py"
    idle = "    torch.cuda._sleep(1800)\n"  # with its launch, about 5% of this workload on an H100
    launcher.write_text(launcher.read_text().replace("    return ", f"{idle}    return ", 1))
    job = plan(space, PROBLEM, workloads=["b256-k50"])
    with opened(job, None) as judge:
        old = space.solution(BEST)
        for name, new in [("planted", space.solution(planted)), *[("identical", old)] * 20]:
            (found,) = comparison.of_solutions(judge, job, old, new)
            print(name, found.verdict, f"{found.change:+.2%}", "ALARM" * found.fails(0.03), flush=True)


if __name__ == "__main__":
    for part in verdict, quick, leaks, gate:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
