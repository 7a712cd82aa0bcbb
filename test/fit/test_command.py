import json
import shlex
import shutil
from pathlib import Path

import pytest

MIB = 2**20

TRAIN = """
    import sys, torch
    from torch import nn

    width, rows, steps = map(int, sys.argv[1:])
    layers = [nn.Linear(width, width, bias=False) for _ in range(4)]
    model = nn.Sequential(*(nn.Sequential(layer, nn.Tanh()) for layer in layers)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    with open("log.txt", "w") as log:
        for step in range(steps):
            loss = model(torch.randn(rows + step, width, device="cuda")).sum()
            loss.backward()
            log.write(f"{step} ")
            optimizer.step()
            optimizer.zero_grad()
    print(torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())
"""


@pytest.fixture(scope="module")
def too_large(ampdev):
    """Four matrices of 1 GiB. AdamW makes five copies of each, which is more than a T4 has."""
    options = ["--model", " Tesla T4", "--report", "page.html", "--steps", "2"]
    return ampdev(["fit", *options, "my train.py", "16384", "8", "100"], TRAIN)


def test_the_peak_is_given_though_it_does_not_fit(too_large):
    assert too_large.returncode == 1, too_large.stderr
    assert "It does not fit the Tesla T4" in too_large.stdout
    (device,) = too_large.answer["devices"]
    assert {kind: round(size / 2**30) for kind, size in device["kinds"].items()} == {
        "weights": 4,
        "gradients": 4,
        "optimizer state": 8,
        "activations": 0,
        "workspace": 4,
    }
    assert sum(device["kinds"].values()) == device["peak_allocated"] <= device["peak_reserved"]
    assert f"{device['peak_allocated'] / 2**30:.2f} GiB allocated" in too_large.stdout
    assert "The card would run out in optimizer step 1, at my train.py:14." in too_large.stdout


def test_it_names_the_holders_and_the_ways_out(too_large):
    (device,) = too_large.answer["devices"]
    assert device["modules"][0] == {
        "name": "*.0 (Linear) \N{MULTIPLICATION SIGN}4",
        "bytes": 16 * 2**30 + int(8.125 * MIB),  # With the workspace of a T4's cuBLAS.
        "kind": "optimizer state",
    }
    assert device["lines"][0]["name"].endswith("my train.py:14  optimizer.step()")
    assert too_large.answer["savings"][0].startswith("Optimizer state: ")
    assert "fused=True" in too_large.stdout
    first = too_large.answer["candidates"][0]
    assert first["memory"] > device["peak_reserved"] and first["command"] in too_large.stdout
    words = ["--model", first["model"], "--steps", "2", "my train.py", "16384", "8", "100"]
    assert shlex.split(first["command"]) == ["ampdev", "fit", *words]


def test_it_stops_after_the_steps_and_says_what_it_saw(too_large):
    assert (too_large.folder / "log.txt").read_text() == "0 1 "
    assert "input: 9 x 16384, float32" in too_large.stdout
    assert "stopped after 2 optimizer steps. Later work" in too_large.stdout


def test_the_page_has_a_timeline(too_large):
    page = (too_large.folder / "page.html").read_text()
    assert "<h1>It does not fit" in page and 'id="timeline-0"' in page


def test_the_json_keeps_the_keys_of_format_1(too_large):
    def keys(value, path=""):
        if isinstance(value, list):
            return {key for item in value for key in keys(item, path)}
        items = value.items() if isinstance(value, dict) else ()
        return {path}.union(*(keys(item, f"{path}.{name}") for name, item in items))

    stored = json.loads(Path(__file__).with_name("fixtures").joinpath("fit_v1.json").read_text())
    assert too_large.answer["format"] == stored["format"] == 1
    assert keys(stored) <= keys(too_large.answer)


@pytest.mark.slow
def test_the_peak_is_that_of_a_real_run(ampdev):
    program = ["my train.py", "768", "6000", "2"]
    real, fitted = ampdev(["run", *program], TRAIN), ampdev(["fit", *program], TRAIN)
    assert fitted.returncode == 0 and "The program ended after 2" in fitted.stdout
    peaks = [fitted.answer["peak_allocated"], fitted.answer["peak_reserved"]]
    assert list(map(int, real.stdout.split())) == peaks
    (device,) = fitted.answer["devices"]
    assert device["peak_at"]["phase"] == "backward"
    assert max(device["kinds"], key=device["kinds"].get) == "activations"


def test_a_failure_is_no_answer(ampdev):
    script = "import torch; x = torch.ones(9, device='cuda'); x @ x.cpu()"
    result = ampdev(["fit", "my train.py"], script)
    assert result.returncode == 3 and "Expected all tensors" in result.stderr
    assert (result.answer["outcome"], result.answer["fits"]) == ("failed", None)
    assert "It fits" not in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--steps", "0", "my train.py"], 2, "not a whole number"),
        (["--model", "t5", "my train.py"], 2, "--model"),
        (["--report", "nowhere/page.html", "my train.py"], 2, "there is no directory"),
        (["--json", "my train.py", "my train.py"], 2, "is the program itself"),
        (["no-such-command"], 3, "cannot run 'no-such-command'"),
        (["my train.py"], 0, "Nothing was measured"),
    ],
)
def test_what_cannot_be_measured_says_why(ampdev, arguments, code, words):
    result = ampdev(["fit", *arguments], "import torch")
    assert result.returncode == code and words in result.stdout + result.stderr


@pytest.mark.slow
def test_a_program_cannot_go_on_by_catching_the_stop(ampdev):
    script = """
        import torch

        model = torch.compile(torch.nn.Linear(1024, 1024).cuda())
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            try:
                model(torch.ones(2, 1024, device="cuda")).sum().backward()
                optimizer.step()
            except BaseException:
                pass
    """
    result = ampdev(["fit", "my train.py"], script)
    assert result.returncode == 0, result.stderr
    assert result.answer["devices"][0]["steps"] == 3


@pytest.mark.slow
def test_processes_on_one_card_add_up(ampdev):
    script = """
        import torch

        def hold(rank, barrier):
            x = torch.empty(10 * 2**30, dtype=torch.uint8, device="cuda")
            barrier.wait()

        barrier = torch.multiprocessing.get_context("fork").Barrier(2)
        torch.multiprocessing.start_processes(hold, (barrier,), 2, start_method="fork")
    """
    result = ampdev(["fit", "--model", "t4", "my train.py"], script)
    assert result.returncode == 1 and "2 processes share cuda:0" in result.stdout, result.stderr


SHARDED = """
    import os, sys, torch
    from torch import nn
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard, wrap

    torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    model = nn.Sequential(*(nn.Linear(4096, 4096, bias=False) for _ in range(8)))
    if sys.argv[1] == "fully_shard":
        for module in [*model, model]:
            fully_shard(module)
    elif sys.argv[1] == "FSDP":
        policy = wrap.ModuleWrapPolicy([nn.Linear])
        model = FullyShardedDataParallel(model, auto_wrap_policy=policy, device_id=rank)
    else:
        model = nn.parallel.DistributedDataParallel(model.cuda())
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(100):
        model(torch.randn(8 + rank, 4096, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrapper", "weights"), [("fully_shard", 256), ("FSDP", 256), ("DDP", 512)]
)
def test_each_rank_is_measured_under_torchrun(ampdev, wrapper, weights):
    launcher = ["torchrun", "--standalone", "--nproc-per-node", "2"]
    result = ampdev(["fit", "--devices", "2", *launcher, "my train.py", wrapper], SHARDED)
    assert result.returncode == 0, result.stderr
    assert "rank0 on cuda:0" in result.stdout and "rank1 on cuda:1" in result.stdout
    for rank, device in enumerate(result.answer["devices"]):
        assert (device["steps"], device["inputs"][0]["shape"]) == (3, [8 + rank, 4096])
        kinds = {kind: size // MIB for kind, size in device["kinds"].items()}
        assert (kinds["weights"], kinds["optimizer state"]) == (weights, 2 * weights)
        assert kinds["gradients"] == weights * (2 if wrapper == "DDP" else 1)
        assert kinds["activations"] == 0


@pytest.mark.slow
def test_trainer_fine_tunes_seven_billion_weights(ampdev):
    script = """
        import torch, transformers

        model = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig())
        data = [{"input_ids": (ids := torch.randint(32000, (512,))), "labels": ids}] * 100
        arguments = transformers.TrainingArguments("out", bf16=True, report_to=[], save_steps=1)
        transformers.Trainer(model, arguments, train_dataset=data).train()
    """
    result = ampdev(["fit", "my train.py"], script)
    assert result.returncode == 1, result.stderr
    (device,) = result.answer["devices"]
    assert device["kinds"]["optimizer state"] == pytest.approx(8 * 6_738_415_616, rel=1e-3)
    assert device["inputs"][0] == {"name": "input_ids", "shape": [8, 512], "dtype": "int64"}
    assert not list(result.folder.rglob("*.safetensors"))


@pytest.mark.slow
def test_the_page_works_in_a_browser(ampdev):
    from playwright.sync_api import sync_playwright

    script = "import torch; x = torch.ones(2**20, device='cuda')  # <b id=injected>"
    result = ampdev(["fit", "--report", "page.html", "my train.py"], script)
    errors = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((result.folder / "page.html").as_uri(), timeout=120_000)
        page.wait_for_selector("#timeline-0 .scatterlayer .trace", state="attached")
        assert page.locator("#timeline-0 .scatterlayer .trace").count() == 2
        assert page.locator("#injected").count() == 0
        assert "<b id=injected>" in page.text_content("body")
    assert errors == []
