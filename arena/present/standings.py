"""What follows a run in the terminal: its board or its sweep, and on a CPU the committed headline."""

from collections.abc import Sequence
from pathlib import Path

from arena.boards import headline, ranking, store
from arena.boards.ranking import board_key
from arena.outcomes.result import Result
from arena.present import markdown, terminal, text
from arena.present.charts import Chart
from arena.workspace.catalog import BUILTIN, Workspace


def after_run(space: Workspace, results: Path, found: Sequence[Result]) -> None:
    name, keys = found[0].problem, set(map(board_key, found))
    records = store.read(space, name, results)
    boards = [board for board in ranking.boards(space, name, records) if board_key(board) in keys]
    written = [markdown.write(board, results) for board in boards]
    if len({settings for _, settings in keys}) > 1:
        from arena.present import plots, sweeps  # pandas is slow to import

        for sweep in sweeps.among(space.problem(name), boards, plots.styles_of(records)):
            terminal.say(f"\n{name} on {sweep.hardware}")
            terminal.table(sweep.headings, sweep.rows, left=(0, 1))
            if sweep.panels:
                Chart(sweep.panels).save(plot := results / sweep.file)
                terminal.say(f"The plot is {plot}.")
        return
    for board, file in zip(boards, written, strict=True):
        terminal.board(board)
        terminal.say(f"This board is in {file}. `arena report` adds plots, HTML and CSV.")
    if found[0].hardware == "cpu":
        for board in ranking.read(space, name, BUILTIN / "results"):
            if board.hardware != "cpu" and not board.settings and (lead := headline.of(board)):
                terminal.say(f"\nOn the committed board for the {board.hardware}: {text.headline(board, lead)}")
