import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from torch import nn

from torch_ampdev.numerics import watch

ODD_NAME = '</script><b id="injected">a&amp;"\x1b[2J</b>'


@pytest.fixture
def seen(device):
    """Two routine skips, two sound steps and a forward overflow."""
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model.add_module(ODD_NAME, nn.Linear(4, 4))
    model.to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    scaler = torch.amp.GradScaler(device, 2.0**17)
    with watch(model) as seen:
        for step in range(5):
            if step == 4:
                nn.init.constant_(model[2].bias, 1e5)
            with torch.autocast(device):
                loss = model(torch.full((4,), 0.1, device=device))[0].float()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    return seen


def test_json_holds_the_data(seen, tmp_path):
    seen.save(tmp_path / "report.json")
    data = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    found = data["first_overflow"]
    assert (found["op"], found["module"], found["dtype"]) == ("aten::copy_", ODD_NAME, "float16")
    assert (found["step"], found["inputs"][0]["high"], found["file"]) == (4, 1e5, __file__)
    assert [p["step"] for p in data["loss_scale"] if p["skipped"]] == [0, 1]
    assert (data["format"], data["steps"], data["routine_overflows"]) == (1, 5, 2)
    assert [module["name"] for module in data["modules"]] == [None, "0", "1", ODD_NAME]
    assert [module["class"] for module in data["modules"]] == [None, *["Linear"] * 3]
    assert (found["module_class"], found["user_file"]) == ("Linear", __file__)
    assert os.listdir(tmp_path) == ["report.json"]


def test_the_summary_holds_no_control_characters(seen):
    assert "\x1b" not in str(seen) and "\\x1b[2J" in str(seen)


@pytest.mark.slow
@pytest.mark.parametrize("in_notebook", [False, True], ids=["file", "notebook"])
def test_the_page_works_in_a_browser(seen, tmp_path, in_notebook):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "This test needs chromium on the PATH."
    path = tmp_path / "report.html"
    seen.save(path)
    if in_notebook:
        path.write_text(f'<meta charset="utf-8">{seen._repr_html_()}', encoding="utf-8")
    requests, errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.goto(path.as_uri(), timeout=120_000)
        page = page.frames[in_notebook]
        page.wait_for_selector("#exponents .hm image", state="attached")

        assert ODD_NAME in page.text_content("h1")
        assert page.locator("#injected").count() == 0
        assert page.locator("#exponents .hm image").count() == 2
        assert page.locator("#exponents .ytick").first.text_content() == f"{ODD_NAME} (Linear)"
        assert page.locator("#loss-scale .scatterlayer .point").count() == 2

        largest = {name: module.activations.largest for name, module in seen.modules.items()}
        ascending = sorted(largest.values())
        for expected in (ascending[::-1], ascending):
            page.get_by_role("button", name="largest activation").click()
            cells = page.locator("tbody td:nth-child(2)").all()
            assert [float(cell.get_attribute("data-value")) for cell in cells] == expected
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]
    assert errors == []


def test_a_notebook_without_plotly_shows_the_summary_as_text(seen, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert repr(seen) == str(seen)
    assert "First overflow" in seen._repr_html_() and "<b id" not in seen._repr_html_()


def test_a_notebook_can_show_a_watch_that_has_not_started():
    assert watch()._repr_html_() is None and "not started" in repr(watch())


def test_a_page_can_be_made_of_nothing(tmp_path):
    with watch(report=tmp_path / "report.html"):
        pass
    assert "Nothing was watched" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("report.txt", ValueError, "must end in"), ("no/report.json", OSError, "no directory")],
)
def test_a_bad_path_is_refused_before_the_run(tmp_path, name, error, message):
    with pytest.raises(error, match=message):
        watch(report=tmp_path / name)


def test_a_page_without_plotly_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(ModuleNotFoundError, match="pip install plotly"):
        watch(report=tmp_path / "report.html")


def test_the_report_is_written_when_the_block_is_interrupted(device, tmp_path):
    with pytest.raises(KeyboardInterrupt), watch(report=tmp_path / "report.json"):
        torch.ones(1, device=device)
        raise KeyboardInterrupt
    assert json.loads((tmp_path / "report.json").read_text())["ops"] == 1


def ampdev_run(folder, source, report="report.json"):
    (folder / "train.py").write_text(f"import os, signal, subprocess, sys, torch\n{source}")
    plain = {k: v for k, v in os.environ.items() if not k.lstrip("_").startswith("AMPDEV")}
    command = [sys.executable, "-m", "torch_ampdev", "run", "--report", report, "train.py"]
    return subprocess.run(
        command, cwd=folder, env=plain, capture_output=True, text=True, timeout=300
    )


OVERFLOW = "os.chdir('/'); torch.full((1,), 1e5, device='cuda').half()\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("raise RuntimeError", 1),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
        ("signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL),
    ],
)
def test_ampdev_run_reports_however_the_program_ends(tmp_path, ending, status):
    result = ampdev_run(tmp_path, OVERFLOW + ending)
    assert result.returncode == status, result.stderr
    found = json.loads((tmp_path / "report.json").read_text())["first_overflow"]
    assert (os.path.basename(found["file"]), found["line"]) == ("train.py", 2)
    assert ("First overflow" in result.stderr) == (status != -signal.SIGKILL)


@pytest.mark.slow
def test_each_rank_of_a_program_writes_its_own_report(tmp_path):
    child = f"import os, torch_ampdev, torch; {OVERFLOW}"
    launch = f"subprocess.run([sys.executable, '-c', {child!r}], env=os.environ | {{'RANK': '1'}})"
    result = ampdev_run(tmp_path, launch)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "report.rank1.json").read_text())["first_overflow"]
    assert json.loads((tmp_path / "report.json").read_text())["ops"] == 0


@pytest.mark.slow
def test_ampdev_run_refuses_a_bad_report_before_it_starts(tmp_path):
    result = ampdev_run(tmp_path, "print('started')", "report.pdf")
    assert (result.returncode, result.stdout) == (2, "")
    assert "must end in .html or .json" in result.stderr


@pytest.mark.slow
def test_ampdev_run_lists_the_lines_that_make_the_host_wait(tmp_path):
    source = """model = torch.nn.Linear(4, 4).cuda()
optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler()
for step in range(5):
    y = model(torch.ones(2, 4).cuda())
    loss = y[y > -9].sum()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    print(loss.item(), loss.item())
    torch.cuda.synchronize()
"""
    result = ampdev_run(tmp_path, source)
    assert result.returncode == 0, result.stderr
    syncs = json.loads((tmp_path / "report.json").read_text())["syncs"]
    assert {sync["line"]: (sync["per_step"], sync["steps"]) for sync in syncs} == {
        2: (2, 1),
        **dict.fromkeys([5, 6, 7, 8, 11], (1, 5)),
        10: (2, 5),
    }
    assert "train.py:10 (item): 2 a step, in 5 steps" in result.stderr
