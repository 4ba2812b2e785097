"""Runs the examples of the manual as a reader would, and follows its links."""

import re
from pathlib import Path

import pytest
import records

import arena

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


@pytest.fixture
def follow(workspace, cli):
    """Saves a page's files, and runs its Python and its `arena` commands, in order. Gives the names and the output."""

    def run(page):
        names, printed = {}, []
        blocks = re.findall(r"(?:Save this as `(.+)`:\n\n)?```(\w+)\n([\s\S]+?)```", (ROOT / page).read_text())
        for file, language, text in blocks:
            if file:
                Path(file).parent.mkdir(parents=True, exist_ok=True)
                Path(file).write_text(text)
            elif language == "python":
                exec(text, names)
            else:
                for command, fails in re.findall(r"(?m)^arena (.+?)(  # fails)?$", text):
                    finished = cli(command)
                    assert finished.code == bool(fails), finished.err
                    printed.append(finished.out + finished.err)
        return names, "".join(printed)

    return run


def test_the_readme(follow):
    names, _ = follow("README.md")
    assert names["tokens"].shape == (8,)
    assert list(arena.results("top_k_sampling")[["solution", "status"]].iloc[0]) == ["mine", "passed"]


def test_the_tutorial(follow):
    names, printed = follow("docs/tutorial.md")
    assert "on hard inputs" in printed
    (board,) = arena.leaderboard("token_logprob")
    ranked = {entry.solution for entry in board.entries if entry.rank}
    assert ranked == ({"plain"} if board.hardware == "cpu" else {"plain", "one_pass"})
    expected = names["logits"].float().log_softmax(1)[3, -1]
    assert float(names["logprobs"][3]) == pytest.approx(float(expected), rel=1e-4)


def test_adding_a_problem(follow, workspace):
    (workspace / "definitions/toy.yaml").unlink()
    follow("docs/problems.md")
    assert arena.leaderboard("rmsnorm")[0].entries[0].rank == 1
    Path("solutions/my_rmsnorm/run.py").write_text("def run(x, weight, eps):\n    pass\n")
    assert {result.status for result in arena.check("rmsnorm")} == {"incorrect"}


def test_the_python_page(follow, submit, workspace, capsys):
    records.save_pass(workspace / "results", submit("mine").name, 20.0, hardware="cpu")
    names, _ = follow("docs/python.md")
    assert (names["found"].passed, names["tokens"].shape) == (True, (8,))
    assert "which has rank" in capsys.readouterr().out
    assert list(workspace.glob("workloads/top_k_sampling/*.safetensors"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```[\s\S]+?```", "", page.read_text())
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_walk_through_names_code_that_exists():
    page = (ROOT / "docs/architecture.md").read_text()
    named = re.findall(r"`(\w+)`\s+(?:in|of)\s+\[[^]]+\]\(([^)]+)\)", page)
    assert len(named) > 10
    for name, file in named:
        assert re.search(rf"(def|class) {name}\b", (ROOT / "docs" / file).read_text()), name
