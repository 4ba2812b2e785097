import csv
import shutil
from xml.etree import ElementTree

import pytest
import records

from arena.result import Draws, Frequency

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
    assert cli("report --out site --baseline", name).code == 0
    return workspace / "site"


def test_a_report_holds_every_plot_and_keeps_text_inert(site, cli):
    board = site / "card/toy"
    plots = {file.stem: "".join(ElementTree.parse(file).getroot().itertext()) for file in board.glob("*.svg")}
    assert plots.keys() == {"latency", "share", "speedup", "history", "frequencies"}
    assert "=$x^$ <b>|_a" in plots["latency"]
    assert "<img src=x" not in (board / "index.html").read_text()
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


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_site_works_in_a_browser_on_a_phone(site):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, surprises = browser.new_page(viewport={"width": 375, "height": 700}), []
        page.on("dialog", surprises.append)
        page.on("pageerror", surprises.append)
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or surprises.append(request))
        page.goto((site / "index.html").as_uri())
        page.get_by_role("link", name="toy").first.click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        table = page.locator("table").first
        table.get_by_text("large").click()
        names = [row.split("\t")[1].strip() for row in table.locator("tbody tr").all_inner_texts()]
        assert [name for name in names if name in ("stale", "fast", "wrong")] == ["stale", "fast", "wrong"]
        assert surprises == []
