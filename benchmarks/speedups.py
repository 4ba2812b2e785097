"""Prints each problem's best H100 solution against the bare library calls of rivals.csv, as a Markdown table."""

import csv
from pathlib import Path
from statistics import geometric_mean

import arena

HERE = Path(__file__).parent


def main() -> None:
    rivals = list(csv.DictReader((HERE / "rivals.csv").read_text().splitlines()))
    print("| Problem | Best rival | Speed-up | Least on a workload | Share of the floor |\n|---|---|--:|--:|--:|")
    for problem in dict.fromkeys(row["problem"] for row in rivals):
        (board,) = [board for board in arena.leaderboard(problem, workspace=HERE.parent) if "H100" in board.hardware]
        best, rows = board.entries[0], [row for row in rivals if row["problem"] == problem]
        gains = [float(row["latency_us"]) / (best.results[row["workload"]].latency_us or 0) for row in rows]
        names = ", ".join(dict.fromkeys(row["best_rival"] for row in rows))
        print(f"| `{problem}` | {names} | {geometric_mean(gains):.2f} | {min(gains):.2f} | {best.score:.0%} |")


if __name__ == "__main__":
    main()
