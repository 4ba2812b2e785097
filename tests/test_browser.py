"""The server as a person meets it, in Chromium, and what its forms refuse."""

import io
import re
import shutil
import tarfile
import zipfile
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from conftest import CHROMIUM
from test_server import RIGHT, Server

from arena.serve import archives, client
from arena.serve.limits import Limits, Refusal

needs_programs = pytest.mark.skipif(not (CHROMIUM and shutil.which("bwrap")), reason="needs chromium and bubblewrap")
HOSTILE = "</textarea><img src=x onerror=alert(1)>"
ENDLESS = "import time\ntime.sleep(100)\n"


@pytest.fixture
def server(workspace):
    (found := Server(workspace)).start("--device=cpu", "--limit=upload_mib=1")
    yield found
    found.stop()


@pytest.fixture
def visit(server):
    """Opens an address in a new browser profile, and signs in if an owner is named."""
    from playwright.sync_api import sync_playwright

    surprises, tokens = [], []

    def opened(address, owner=None):
        page = browser.new_page(viewport={"width": 390, "height": 700})
        page.on("pageerror", surprises.append)
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else surprises.append(dialog))
        page.on("request", lambda request: any(t in request.url for t in tokens) and surprises.append(request))
        page.set_default_timeout(60_000)
        page.goto(f"{server.url}/{address}")
        if owner:
            tokens.append(server.token(owner))
            page.get_by_label("Token").fill(tokens[-1])
            with page.expect_event("load"):
                page.keyboard.press("Enter")
            assert tokens[-1] not in page.content() + str(page.context.cookies())
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        yield opened
    assert surprises == []


def send(page, ending):
    page.get_by_role("button", name="Submit").click()
    page.get_by_text(ending).first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    return page.inner_text("main")


@needs_programs
def test_from_sign_in_to_a_row_on_the_board_and_off_it(server, visit, tmp_path):
    address = visit("").get_by_role("link", name="toy").get_attribute("href")
    assert f"--problem toy --to {server.url}\n" in visit(address).inner_text("main") + "\n"
    page = visit("submit?problem=toy", "alice")
    assert "source is published" in page.inner_text("fieldset")
    (folder := tmp_path / "quick").mkdir()
    (folder / "run.py").write_text("from .helper import run\n")
    (folder / "helper.py").write_text(RIGHT)
    (folder / ".secret").write_text("private")
    page.get_by_label("Or upload a folder").set_input_files(folder)
    page.get_by_label("For the board").check()
    assert "Rank 1 of 1" in send(page, "Passed on cpu")
    page.get_by_role("link", name="See it on the board").click()
    assert re.search(r"quick\s+stopwatch\s+[\d.]+\s+1\b", page.locator("tbody tr").first.inner_text())
    assert "quick" in visit(address).inner_text("main")
    assert sorted(file.name for file in server.workspace.glob("entries/toy/alice/quick/*")) == [
        *("helper.py", "run.py", "solution.yaml")
    ]

    page.get_by_role("link", name="My submissions").click()
    page.get_by_role("button", name="Withdraw").click()
    page.get_by_text("You withdrew it.").wait_for()
    assert "quick" not in visit(address).inner_text("main")


@needs_programs
def test_a_refusal_keeps_what_was_typed_and_a_failure_is_private(server, visit):
    page, code = visit("submit", "alice"), f"def run(x):\n    print({HOSTILE!r})\n    return x\n"
    page.get_by_label("Problem").select_option("toy")
    page.get_by_label("Name of your entry").fill("hushed")
    page.get_by_label("Paste your run.py").fill(code)
    upload = page.get_by_label("Or upload a .py file")
    for name, data, cause in (
        ("a.zip", b"no", "a.zip cannot be unpacked"),
        ("big.py", b"#" * (3 << 20), "1 MiB in size"),
    ):
        upload.set_input_files({"name": name, "mimeType": "text/plain", "buffer": data})
        send(page, cause)
        assert page.get_by_label("Paste your run.py").input_value() == code
    upload.set_input_files([])
    page.get_by_label("Name of your entry").fill("../up")
    with page.expect_event("load"):
        page.evaluate("document.getElementById('entry').submit()")  # as without JavaScript
    assert "an entry's name" in page.get_by_role("alert").inner_text()
    assert page.get_by_label("Paste your run.py").input_value() == code

    page.get_by_label("Name of your entry").fill("hushed")
    shown = send(page, "Failed on cpu")
    assert "expected" in shown and HOSTILE in shown
    assert "no submission of that id" in visit(page.url.removeprefix(f"{server.url}/"), "bob").inner_text("main")
    assert "hushed" not in server.get("problems/toy/") + server.get("results.csv")


@needs_programs
def test_the_queue_hides_private_checks_and_its_owner_can_cancel(server, visit, cli, monkeypatch):
    monkeypatch.setenv("ARENA_TOKEN", token := server.token("alice"))
    running, waiting = (
        server.post(token, name=name, check=check, files={"run.py": ENDLESS})[1]["id"]
        for name, check in (("hushed", True), ("open", False))
    )
    queue, page = visit("queue"), visit(f"submissions/{waiting}", "alice")
    queue.get_by_text("1 being judged, and 1 waiting").wait_for()
    assert ("open" in queue.inner_text("main"), "hushed" in queue.content(), running in queue.content()) == (
        True,
        False,
        False,
    )
    page.get_by_text("at place 1").wait_for()

    cookie = "{name}={value}".format(**page.context.cookies()[0])
    key = f"form_key={page.locator('[name=form_key]').input_value()}".encode()
    for body, headers in (
        (b"form_key=guess", {}),
        (key, {"Origin": "http://127.0.0.1:1"}),
        (key, {"Sec-Fetch-Site": "same-site"}),
    ):
        with pytest.raises(HTTPError, match="403"):
            urlopen(Request(f"{server.url}/submissions/{waiting}/cancel", body, headers | {"Cookie": cookie}))
    with pytest.raises(client.Refused, match="no submission"):
        client.Server(server.url, server.token("bob")).ask(f"submissions/{waiting}/cancel", {})

    page.get_by_role("button", name="Cancel").click()
    page.get_by_text("You cancelled it.").wait_for()
    codes = [cli(f"submit --to {server.url} --{wish} {running}").code for wish in ("cancel", "cancel", "withdraw")]
    assert codes == [0, 2, 2]
    assert [own["name"] for own in cli(f"submit --to {server.url} --list --json").json["submissions"]] == [
        "open",
        "hushed",
    ]
    queue.get_by_text("Nothing is waiting").wait_for()
    cli("token revoke alice")
    page.reload()
    assert page.title() == "Sign in"


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return [("entry.ZIP", data.getvalue())]


def tarred(files, kind=tarfile.REGTYPE):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.type = len(content), kind
            archive.addfile(member, io.BytesIO(content))
    return [("entry.tar.gz", data.getvalue())]


@pytest.mark.parametrize("packed", [zipped, tarred])
def test_an_archive_is_unpacked_within_the_limits(packed):
    files = {"./mine/run.py": b"1", "./mine/a/b.cu": b"2", "./mine/.git/x": b"", "__MACOSX/mine/._run.py": b""}
    assert archives.files_of("", packed(files), Limits()) == {"run.py": b"1", "a/b.cu": b"2"}
    for too_much in {"run.py": bytes(20 << 20)}, dict.fromkeys(map(str, range(201)), b""):
        with pytest.raises(Refusal, match="past the limit"):
            archives.files_of("", packed(too_much), Limits())


def test_uploads_that_cannot_be_a_solution_name_the_cause():
    assert archives.files_of("a\r\n", [("kernel.cu", b"")], Limits()) == {"kernel.cu": b"", "run.py": b"a\n"}
    refused = {
        "a link": ("", tarred({"run.py": b""}, tarfile.SYMTYPE)),
        "both": ("x", [("run.py", b"")]),
        "nothing": (" ", []),
    }
    for cause, given in refused.items():
        with pytest.raises(Refusal, match=cause):
            archives.files_of(*given, Limits())
