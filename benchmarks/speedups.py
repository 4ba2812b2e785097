"""Prints each built-in kernel's lead on the committed H100 board and in the survey, as a Markdown table."""

import csv
from pathlib import Path
from statistics import geometric_mean

import arena
from arena.boards import headline

HERE = Path(__file__).parent


def row(problem: str) -> str:
    (board,) = [b for b in arena.leaderboard(problem, workspace=HERE.parent) if "H100" in b.hardware and not b.settings]
    found = headline.of(board)
    if not found or found.winner.solution != f"cuda_{problem}":
        return f"| `{problem}` | our kernel does not lead a current board |"
    authors = dict.fromkeys(rival.author + "†" * (not rival.on_board) for rival in found.best_rivals.values())
    cells = [f"`{problem}`", ", ".join(authors), f"{found.speed_up:.2f}", f"{min(found.gains.values()):.2f}"]
    return f"| {' | '.join([*cells, f'{found.winner.score:.1%}', *surveyed(problem)])} |"


def surveyed(problem: str) -> list[str]:
    if not (file := HERE / "survey" / f"{problem}.csv").exists():
        return ["-"] * 3
    rows = [row for row in csv.DictReader(file.read_text().splitlines()) if row["rival"]]
    gains, worst = [float(row["speed_up"]) for row in rows], min(float(row["least_on_a_seed"]) for row in rows)
    return [f"{geometric_mean(gains):.2f}", f"{worst:.2f}", f"{sum(gain < 1 / 1.1 for gain in gains)} of {len(gains)}"]


if __name__ == "__main__":
    print("| Problem | Best rivals | Speed-up | Least | Share of the floor | Survey: mean | Worst | Losses |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    print(*map(row, arena.problems(workspace=HERE.parent)), sep="\n")
