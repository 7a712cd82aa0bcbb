"""What a release has stored opens whole in every later one. write_fixtures.py made the files."""

import ast
import json
import re
from pathlib import Path

import pytest
import torch
from philox_reference import philox, unit
from promises import write_fixtures as written
from promises.write_fixtures import FIXTURES, INPUT, LR, OUTPUT_GRADIENT, STEPS, WEIGHT
from ranks import on_ranks
from torch.testing import assert_close

import torch_ampdev
from torch_ampdev import ampdev

TESTS = Path(__file__).parents[1]
HERE = "promises/test_stored_formats.py"
FP8_CHECKPOINT = {"fp8/fixtures/checkpoint_v{}.pt": "fp8/test_training.py"}
# For each writer of a format: its fixtures, of which {} is the version, and the test of each.
FORMATS = {
    "torch.save": {"fixtures/checkpoint.pt": "runtime/test_moves.py"},
    "GradScaler": {
        "amp/fixtures/grad_scaler_state_v{}.pt": "amp/test_grad_scaler.py",
        "amp/fixtures/grad_scaler_v{}.pickle": "amp/test_grad_scaler.py",
        "cpp/fixtures/grad_scaler_v{}.pt": "cpp/state_test.cpp",
    },
    "Generator": {"promises/fixtures/generator_v{}.pt": HERE},
    "ScalingTensor": FP8_CHECKPOINT,
    "FP8Linear": FP8_CHECKPOINT,
    "ScalingMeta": {"fp8/fixtures/layer_v{}.pt": "fp8/test_stored_state.py"},
    "LBAdamW": FP8_CHECKPOINT,
    "FP8Optimizer": {
        "under_deepspeed/fixtures/zero_optimizer_v{}.pt": "under_deepspeed/test_two_ranks.py",
        "promises/fixtures/deepspeed_v{}": HERE,
        "promises/fixtures/zero_v{}": HERE,
    },
    "FP8ZeroOptimizer": {"promises/fixtures/zero_v{}": HERE},
    "Report": {"promises/fixtures/report_v{}.json": HERE},
}
WRITING_METHODS = {"state_dict", "_save_to_state_dict", "__getstate__", "__reduce_ex__", "to_json"}
GRADIENT = OUTPUT_GRADIENT.T @ INPUT


def writers_in(package):
    """Each class that stores something, and the version of its format."""
    writers = {}
    for path in package.rglob("*.py"):
        source = path.read_text()
        version = re.search(r"^FORMAT_VERSION = (\d+)", source, re.M)
        names = [
            node.name
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.ClassDef)
            if WRITING_METHODS & {getattr(member, "name", None) for member in node.body}
        ]
        for name in names or ([path.name] if version else []):
            writers[name] = int(version[1]) if version else 1
    return writers


def missing_fixtures(writers):
    missing = [f"any of {writer}" for writer in writers if writer not in FORMATS]
    for writer, fixtures in FORMATS.items():
        for pattern, test in fixtures.items():
            for version in range(1, writers.get(writer, 1) + 1):
                path = TESTS / pattern.format(version)
                if not (path.exists() and path.name in (TESTS / test).read_text()):
                    missing.append(path.name)
    return missing


def test_every_version_of_every_format_has_a_fixture_that_a_test_opens():
    writers = writers_in(Path(torch_ampdev.__file__).parent)
    assert {"FP8Linear", "FP8Optimizer", "Report"} <= writers.keys()
    assert missing_fixtures(writers) == []


def test_a_new_format_or_version_without_a_fixture_is_caught(tmp_path):
    (tmp_path / "new.py").write_text("class Ledger:\n  def state_dict(self): ...")
    (tmp_path / "next.py").write_text("FORMAT_VERSION = 2\nclass Report:\n  def to_json(self): ...")
    assert missing_fixtures(writers_in(tmp_path)) == ["any of Ledger", f"report_v{2}.json"]


def test_a_generator_s_state_resumes_its_stream(device):
    ampdev.set_rng_state(torch.load(FIXTURES / "generator_v1.pt"))
    seed = 0x0123456789ABCDEF
    assert ampdev.initial_seed() == seed
    # One draw came before, so each thread is at its second counter.
    assert torch.rand(5, device=device).tolist() == unit(philox(seed, 1, range(5))[0]).tolist()


def weight_after(steps):
    return WEIGHT - steps * LR * GRADIENT.sign()


def assert_holds_adam_s_state(state, gradient):
    """e4m3 holds the first moment, and fp16 the second. Each step rounds them."""
    assert state["step"] == STEPS
    assert_close(state["exp_avg"].float().cpu(), (1 - 0.9**STEPS) * gradient, rtol=2**-4, atol=0)
    second = (1 - 0.999**STEPS) * gradient**2
    assert_close(state["exp_avg_sq"].float().cpu(), second, rtol=2**-10, atol=0)


def assert_is_weight_after(weight, steps):
    """A lost step, or a weight that was not loaded, is off by LR or more."""
    assert_close(weight.detach().float().cpu(), weight_after(steps), rtol=0, atol=LR / 4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deepspeed_v1", "zero_v1"])
@on_ranks
def test_a_deepspeed_checkpoint_resumes(rank, name):
    engine = written.start_engine(name, torch.zeros(2, 4), scale_power=3)
    engine.load_checkpoint(FIXTURES / name)

    assert (engine.global_steps, engine.optimizer.cur_scale) == (STEPS, 2**5)
    [state] = engine.optimizer.state.values()
    assert_holds_adam_s_state(state, GRADIENT[rank] if name == "zero_v1" else GRADIENT)
    assert_is_weight_after(engine.module.weight, STEPS)
    written.take_engine_step(engine)
    assert_is_weight_after(engine.module.weight, STEPS + 1)


def assert_holds(today, stored, place):
    """Fields may be added. Prose may be reworded, and the count of ops follows torch's release."""
    assert type(today) is type(stored), place
    if isinstance(stored, dict):
        for key, value in stored.items():
            if key in ("finding", "sentences", "ops"):
                assert type(today[key]) is type(value) and today[key], key
            else:
                assert_holds(today[key], value, f"{place}.{key}")
    elif isinstance(stored, list):
        for index, pair in enumerate(zip(today, stored, strict=True)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert today == stored, place


def test_a_reader_of_the_stored_report_can_read_today_s(tmp_path):
    stored = json.loads((FIXTURES / "report_v1.json").read_text())
    assert (stored["format"], stored["first_overflow"]["module"]) == (1, "0")
    written.write_report(tmp_path / "report.json")
    assert_holds(json.loads((tmp_path / "report.json").read_text()), stored, "report")
