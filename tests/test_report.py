import csv
import subprocess
from xml.etree import ElementTree

import pytest
import records
from conftest import CHROMIUM

import arena
from arena.boards import headline
from arena.outcomes.result import Draws, Failure, Frequency, Timing
from arena.present import charts, history, plots, text

HOSTILE = "=1+1 <img src=x onerror=alert(1)> $x^$ [a](b) | \x1b[2J"


@pytest.fixture
def site(submit, workspace, cli):
    results, name = workspace / "results", "=$x^$ <b>|_a"
    draws = Draws(count=10, detectable_bias=0.5, frequencies=[Frequency("1", 9, 5.0), Frequency("2", 1, 5.0)])
    for solution, latency in ("fast", 20.0), (name, 100.0), ("stale", 9.0), ("wrong", 30.0):
        submit(solution)
        records.save_pass(results, solution, latency, author=HOSTILE, description=HOSTILE)
    records.save(results, records.make("wrong", "small", status="incorrect", reason=HOSTILE, draws=draws))
    submit("stale", "# changed")
    submit("fast", f"# {HOSTILE} </pre><script>alert(2)</script>\ndef run(x): pass")
    records.save_pass(results, "fast", 20.0, author="Us")
    failure = Failure(phase="check", code="mismatch", place={"tolerance": 0.25}, command="arena check --solution x")
    for path in None, "./gone":
        records.save(results, records.make("wrong", "large", status="incorrect", failure=failure, path=path))
    assert cli("report --out site").code == 0
    return workspace / "site"


def test_a_report_holds_every_plot_and_keeps_text_inert(site, cli):
    board = site / "card/toy"
    texts = {file.stem: "".join(ElementTree.parse(file).getroot().itertext()) for file in board.glob("*.svg")}
    assert {name for name in texts if "entry" not in name} == {"latency", "share", "speedup", "history", "frequencies"}
    assert "=$x^$ <b>|_a" in texts["latency"]
    assert not any("<img src=x" in page.read_text() for page in site.rglob("*.html"))
    page = (board / "leaderboard.md").read_text()
    assert r"\<img" in page
    assert "9.00?" in page
    with (site / "results.csv").open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert "\x1b[2J" not in cli("leaderboard --problem toy").out


def test_an_entry_keeps_its_colour_and_only_changed_plots_are_drawn(site, submit, workspace, cli, monkeypatch):
    def styles_of(name):
        stored, (board,) = records.read(workspace / "results", "toy"), arena.leaderboard("toy")
        runs = {e.source: history.of(board, e, [r for r in stored if r.source == e.source]) for e in board.entries}
        drawn = plots.of_board(board, headline.of(board), None, runs, plots.styles_of(stored))
        return {own.style for chart in drawn.values() for own in chart.panels[0].series if own.name == name}

    (before,) = styles_of("fast")
    records.save_pass(workspace / "results", submit("fastest").name, 15.0)
    assert styles_of("fast") == {before} != styles_of("fastest")
    cli("report --out site")
    monkeypatch.setattr(charts.Chart, "_drawn", None)
    assert cli("report --out site").code == 0
    assert len(set(map(charts.colour, range(100)))) == 100


def test_a_slow_outlier_does_not_stretch_an_axis(submit, workspace):
    for name, latency in ("a", 20.0), ("b", 22.0), ("c", 25.0), ("slow", 9e4):
        records.save_pass(workspace / "results", submit(name).name, latency)
    (board,) = arena.leaderboard("toy")
    styles = plots.styles_of(records.read(workspace / "results", "toy"))
    (panel,) = plots.of_board(board, None, None, dict.fromkeys(styles, ()), styles)["latency"].panels
    assert 25 < panel.x.limits[1] < 50


def test_the_csv_reproduces_a_headline_over_a_rival_off_the_board(submit, workspace, cli):
    records.save_pass(workspace / "results", submit("winner").name, 20.0, author="Us")
    records.save_pass(workspace / "results", submit("rival").name, 90.0, author="Them")
    records.save(workspace / "results", records.make(submit("bare").name, latency=50.0, off_board=True))
    cli("report")
    with (workspace / "results/results.csv").open(encoding="utf-8-sig") as file:
        rows = {row["solution"]: row for row in csv.DictReader(file) if row["kind"] == "timed"}
    assert (rows["bare"]["off_board"], rows["bare"]["latency_us"], rows["winner"]["best_rival"]) == (
        "True",
        "50.0",
        "bare",
    )
    assert rows["winner"]["speed_up"] == rows["winner"]["headline_speed_up"] == "2.5"
    assert "2.50×" in (workspace / "results/index.html").read_text()


@pytest.mark.parametrize(
    ("remote", "shown"),
    [
        ("git@example.org:team/arena.git", "https://example.org/team/arena"),
        ("https://me:secret@example.org:8443/team/arena/", "https://example.org:8443/team/arena"),
        ("/home/secret/arena", None),
    ],
)
def test_pages_name_the_repository_and_no_secret(site, cli, remote, shown):
    subprocess.run(f"git init -q && git remote add origin {remote}", shell=True, check=True)
    assert ("name no repository" in cli("report --out site").err) == (shown is None)
    for page in (file.read_text() for file in site.rglob("*.html")):
        assert "secret" not in page and "arena new my_kernel --problem toy" in page
        assert (f"git clone {shown} && cd arena" in page.replace("&amp;", "&")) == bool(shown)


def test_a_rivals_page_says_how_to_install_it(submit, workspace, cli):
    submit("vllm_toy", manifest="problem: toy\nrequires: [vllm]\n")
    record = records.make("vllm_toy", versions={"vllm": "0.36.1"})
    record.files["adapters:top_k.py"] = "0"
    records.save(workspace / "results", record)
    figures = 'model,speculative,batch,context,requests,stock,ours\nsmall,False,1,1000,"top-k, top-p",100,125\n'
    (workspace / "results/serving.csv").write_text(figures)
    cli("report --out site")
    (page,) = (file.read_text() for file in workspace.glob("site/card/toy/entry-*.html"))
    assert all(words in page for words in ("vllm 0.36.1", "pip install -e '.[vllm]'", "arena/adapters/top_k.py"))
    assert "125 against 100: +25.0%" in (workspace / "site/index.html").read_text()


def test_a_report_needs_results_and_a_known_baseline(submit, workspace, cli):
    assert "holds no results" in cli("report").err
    submit("fast")
    records.save_pass(workspace / "results", "fast", 20.0)
    assert "the nearest is 'fast'" in cli("report --baseline fats").err


def test_a_rival_counts_wherever_it_passes(submit, workspace):
    for name, author, latency in ("winner", "Us", 10.0), ("sibling", "Us", 11.0), ("rival", "Them", 40.0):
        records.save_pass(workspace / "results", submit(name).name, latency, author=author)
    records.save(workspace / "results", records.make(submit("partial").name, latency=25.0, author="Others"))
    found = headline.of(arena.leaderboard("toy")[0])
    assert (found.winner.solution, found.names, found.speed_up) == ("winner", ["partial"], pytest.approx(2.5))


def test_the_csv_has_the_floor_of_the_board(submit, workspace, cli):
    for name, floor in ("a", 10.0), ("b", 10.2), ("c", 10.4):
        records.save_pass(workspace / "results", submit(name).name, 20.0, floor_us=floor)
    cli("report")
    with (workspace / "results/results.csv").open(encoding="utf-8-sig") as file:
        assert {row["floor_us"] for row in csv.DictReader(file) if row["kind"] == "timed"} == {"10.2"}


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
@pytest.mark.parametrize("width", [390, 1280])
def test_a_reader_finds_who_wins_why_one_fails_and_how_to_enter(site, width):
    from playwright.sync_api import sync_playwright

    def fits(text):
        box = page.get_by_text(text, exact=True).first.bounding_box()
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return box["x"] >= 0 and box["x"] + box["width"] <= width

    def follow(link):
        with page.expect_event("load"):  # a click returns before the next page is whole
            link.click()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, surprises = browser.new_page(viewport={"width": width, "height": 700}), []
        page.on("dialog", surprises.append)
        page.on("pageerror", surprises.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or surprises.append(request))
        page.goto((site / "index.html").as_uri())
        assert "Won by fast (Us), over =$x^$ <b>|_a" in page.inner_text("table")
        assert fits("5.00×") and fits("50.0%")

        follow(page.get_by_role("link", name="toy").first)
        assert page.url.endswith("/problems/toy/index.html")
        assert all(words in page.inner_text("body") for words in ("float32[64, 512]", "arena new", "Floor: the time"))
        boxes = [label.bounding_box() for label in page.locator("svg").first.locator("text").all()]
        assert all(box["height"] >= 12 and box["x"] >= 0 and box["x"] + box["width"] <= width for box in boxes)
        assert fits("0.500")
        table = page.locator("table").first
        table.get_by_text("large").click()
        assert [row.split()[0] for row in table.locator("tbody tr").all_inner_texts()][:2] == ["stale", "fast"]

        for name, available in ("wrong", True), ("./gone", False):
            follow(table.locator("tr", has=page.get_by_text(name.strip("./"), exact=True)).get_by_text("incorrect"))
            assert "The tolerance there is ±0.25" in page.inner_text(":target")
            assert (f"arena check --solution {name}" in page.inner_text("body")) == available
            assert ("not available" in page.inner_text("body")) != available
            page.go_back()
        follow(table.get_by_text("fast"))
        assert "</pre><script>alert(2)" in page.inner_text("pre.source")
        assert page.locator("pre.source .k").first.inner_text() == "def"
        assert surprises == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, ""),
        ({"run": "another"}, "Timed in another run: rival."),
        ({"latency": 8.0}, "Timed below the floor: rival."),
        ({"latency": 1.0}, None),
        ({"method": 1}, None),
        ({"off_board": True, "workload_digest": "of an earlier definition"}, None),
    ],
)
def test_a_headline_leaves_out_or_names_a_doubtful_rival(submit, workspace, fields, words):
    records.save_pass(workspace / "results", submit("winner").name, 20.0, author="Us")
    records.save(workspace / "results", records.make(submit("rival").name, **{"latency": 40.0} | fields))
    lead = headline.of(arena.leaderboard("toy")[0])
    assert (text.caveats(lead) if lead.best_rivals else None) == words


def test_every_headline_says_that_its_rival_fails_elsewhere(submit, workspace, cli):
    for name, latency in ("winner", 20.0), ("rival", 40.0):
        records.save_pass(workspace / "results", submit(name).name, latency, author=name)
    records.save(workspace / "results", records.make("rival", status="incorrect", settings={"width": 9}))
    cli("report --out site")
    pages = "index.html", "leaderboard.md", "card/toy/index.html", "card/toy/leaderboard.md"
    shown = [cli("leaderboard --problem toy").out, *((workspace / "site" / page).read_text() for page in pages)]
    assert all("Failing on other workloads: rival" in words for words in shown)


@pytest.mark.parametrize("name", ["misspelt", "top_k_sampling"])
def test_a_page_shows_an_entrys_own_source_and_no_older_times(submit, workspace, cli, name):
    records.save_pass(workspace / "results", submit("mine").name, 77.7)
    submit(
        "mine",
        f"own_mark = 1\nfrom arena.kernels import {name}\n\nrun = {name}.using('cuda')\n",
        "problem: toy\nbackend: cuda",
    )
    (workspace / "solutions/mine/key.pem").write_text("private_mark")
    assert cli("report --out site").code == 0
    (page,) = (file.read_text() for file in workspace.glob("site/card/toy/entry-*.html"))
    assert [words in page for words in ("own_mark", "key.pem", "private_mark", "77.7")] == [True, True, False, False]


def test_the_history_sees_an_edit_to_any_file(submit, workspace):
    for code in "first", "first", "second":
        (submit("mine") / "kernel.cu").write_text(code)
        records.save_pass(workspace / "results", "mine", 20.0)
    (board,) = arena.leaderboard("toy")
    runs = history.of(board, board.entries[0], records.read(workspace / "results", "toy"))
    assert [run.edited for run in runs] == [False, False, True]


def test_a_report_names_no_folder_of_the_judges_machine(submit, workspace, cli):
    trace = 'File "/home/ada/secret plans/run.py", line 2\n    x / y / 2, in /home/ada/lib.so; see https://a.org/b/c'
    failure, reason = Failure(phase="check", code="raised", traceback=trace), "no such file: '/home/ada/table.json'"
    records.save(
        workspace / "results", records.make(submit("mine").name, status="error", failure=failure, reason=reason)
    )
    assert cli("report --out site").code == 0
    published = b"".join(file.read_bytes() for file in (workspace / "site").rglob("*.*")).decode(errors="replace")
    assert not any(word in published for word in ("home/ada", "secret plans"))
    assert all(kept in published for kept in (".../run.py", ".../table.json", "x / y / 2", "https://a.org/b/c"))


def test_a_report_names_no_folder_in_the_cause_of_a_self_timed_entry(submit, workspace, cli):
    fault = "it cannot be captured in a CUDA graph: no such file: '/home/ada/table.json'"
    timing = Timing(
        clock="self-timed", calls=128, quantiles_us=(20.0,) * 5, wall_us=29, synchronises=False, graph_fault=fault
    )
    records.save_pass(workspace / "results", submit("mine").name, 20.0, timing=timing)
    assert cli("report --out site").code == 0
    published = b"".join(file.read_bytes() for file in (workspace / "site").rglob("*.*"))
    assert b"home/ada" not in published and b".../table.json" in published
