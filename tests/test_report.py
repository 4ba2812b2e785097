import csv
import shutil
from xml.etree import ElementTree

import pytest
import records

import arena
from arena import lead
from arena.result import Draws, Failure, Frequency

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
    plots = {file.stem: "".join(ElementTree.parse(file).getroot().itertext()) for file in board.glob("*.svg")}
    assert plots.keys() == {"latency", "share", "speedup", "history", "frequencies"}
    assert "=$x^$ <b>|_a" in plots["latency"]
    assert not any("<img src=x" in page.read_text() for page in site.rglob("*.html"))
    page = (board / "leaderboard.md").read_text()
    assert r"\<img" in page
    assert "9.00?" in page
    with (site / "results.csv").open(encoding="utf-8-sig") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
    assert "\x1b[2J" not in cli("leaderboard --problem toy").out


def test_a_report_needs_results_and_a_known_baseline(submit, workspace, cli):
    assert "holds no results" in cli("report").err
    submit("fast")
    records.save_pass(workspace / "results", "fast", 20.0)
    assert "the nearest is 'fast'" in cli("report --baseline fats").err


def test_an_outside_entry_counts_wherever_it_passes(submit, workspace):
    for name, author, latency in ("winner", "Us", 10.0), ("sibling", "Us", 11.0), ("rival", "Them", 40.0):
        records.save_pass(workspace / "results", submit(name).name, latency, author=author)
    records.save(workspace / "results", records.make(submit("partial").name, latency=25.0, author="Others"))
    found = lead.of(arena.leaderboard("toy")[0])
    assert (found.winner.solution, found.names, found.speed_up) == ("winner", ["partial"], pytest.approx(2.5))


def test_the_csv_has_the_floor_of_the_board(submit, workspace, cli):
    for name, floor in ("a", 10.0), ("b", 10.2), ("c", 10.4):
        records.save_pass(workspace / "results", submit(name).name, 20.0, floor_us=floor)
    cli("report")
    with (workspace / "results/results.csv").open(encoding="utf-8-sig") as file:
        assert {row["floor_us"] for row in csv.DictReader(file) if row["kind"] == "timed"} == {"10.2"}


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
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
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, surprises = browser.new_page(viewport={"width": width, "height": 700}), []
        page.on("dialog", surprises.append)
        page.on("pageerror", surprises.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or surprises.append(request))
        page.goto((site / "index.html").as_uri())
        assert "Won by fast (Us), over =$x^$ <b>|_a" in page.inner_text("table")
        assert fits("5.00×") and fits("50.0%")

        follow(page.get_by_role("link", name="toy").first)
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
