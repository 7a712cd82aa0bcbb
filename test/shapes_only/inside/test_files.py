import importlib
import json
import os
import pickle
import shutil
import struct
import time

import pytest
import torch

from torch_ampdev import shapes_only
from torch_ampdev.shapes_only import files, saving

REAL = b"a real checkpoint"


@pytest.fixture
def weights(device):
    return {"weight": torch.randn(1 << 14, 1 << 14, device=device), "epoch": 3}


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    """Writes a file as if that had been before this process began."""

    def write(name):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True, parents=True)
        monkeypatch.setattr(files, "_start", 0)
        path.write_bytes(REAL)
        monkeypatch.setattr(files, "_start", time.time())
        time.sleep(0.02)  # A file's times are a tick behind.
        return path

    return write


def by_open_file(weights, path):
    with open(path, "wb") as file:
        torch.save(weights, file)
        os.fsync(file.fileno())


def by_pickle(weights, path):
    with path.open("wb") as file:
        pickle.dump(weights, file)


def by_replacing(weights, path):
    torch.save(weights, f"{path}.tmp")
    os.replace(f"{path}.tmp", path)


def by_replacing_with_an_open_file(weights, path):
    by_open_file(weights, f"{path}.tmp")
    shutil.move(f"{path}.tmp", path)


def by_copying(weights, path):
    torch.save(weights, path.with_name("last.pt"))
    shutil.copyfile(path.with_name("last.pt"), path)


def by_rotating(weights, path):
    torch.save(weights, path.with_name("next.pt"))
    path.unlink()
    shutil.rmtree(path.parent)


def by_safetensors(weights, path):
    from safetensors.torch import save_file

    save_file({"weight": weights["weight"]}, path)


def with_known_values(weights, path):
    torch.save(torch.arange(3), path)


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        by_open_file,
        by_pickle,
        by_replacing,
        by_replacing_with_an_open_file,
        by_copying,
        by_rotating,
        by_safetensors,
        with_known_values,
    ],
)
def test_a_real_checkpoint_survives(weights, earlier, capsys, no_host_memory, save):
    path = earlier("run/model.pt")
    save(weights, path)
    assert path.read_bytes() == REAL
    assert "skipped" in capsys.readouterr().err and shapes_only.skipped_saves()


def test_skipped_weights_leave_no_file_but_can_be_loaded(weights, tmp_path, no_host_memory):
    torch.save(weights, tmp_path / "best.pt")
    assert list(tmp_path.iterdir()) == []
    loaded = torch.load(tmp_path / "best.pt")
    assert loaded["epoch"] == 3
    assert (loaded["weight"].shape, loaded["weight"].device) == (
        weights["weight"].shape,
        weights["weight"].device,
    )
    torch.save(loaded, tmp_path / "again.pt")
    assert list(tmp_path.iterdir()) == []


def test_known_values_and_other_files_are_written(tmp_path, earlier):
    log = earlier("log.txt")
    log.write_text("new")
    for count in (4, 1 << 18):
        torch.save(torch.arange(count), tmp_path / "tokens.pt")
        assert torch.load(tmp_path / "tokens.pt").tolist() == list(range(count))
    os.remove(tmp_path / "tokens.pt")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]
    assert shapes_only.skipped_saves() == []


@pytest.mark.parametrize("is_open", [False, True])
def test_torch_load_does_not_read_weights(tmp_path, device, no_host_memory, is_open):
    path = tmp_path / "model.bin"
    with torch.serialization.skip_data():
        torch.save({str(i): torch.zeros(4096, 4096, dtype=torch.half) for i in range(64)}, path)
    with open(path, "rb") as file:
        loaded = torch.load(file if is_open else path, map_location=device)
    assert loaded["63"].shape == (4096, 4096) and loaded["63"].device.type == device


@pytest.mark.slow
def test_the_legacy_format_is_not_read(tmp_path, no_host_memory):
    saved = {"weight": torch.zeros(1 << 27), "ids": torch.arange(5), "bias": torch.zeros(1 << 20)}
    torch.save(saved, tmp_path / "old.bin", _use_new_zipfile_serialization=False)
    loaded = torch.load(tmp_path / "old.bin")
    os.remove(tmp_path / "old.bin")
    assert loaded["weight"].shape == (1 << 27,) and loaded["ids"].tolist() == [0, 1, 2, 3, 4]


def test_a_safetensors_file_may_be_larger_than_the_host(tmp_path, device, no_host_memory):
    from safetensors import safe_open

    count, size = 256, 1 << 30
    entry = {"dtype": "F32", "shape": [size // 4]}
    header = {str(i): entry | {"data_offsets": [i * size, (i + 1) * size]} for i in range(count)}
    text = json.dumps(header).encode().ljust(1 << 15)
    with open(tmp_path / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + count * size)
    with safe_open(tmp_path / "model.safetensors", "pt") as file:
        assert file.get_tensor("7").to(device, torch.half).shape == (size // 4,)
    os.remove(tmp_path / "model.safetensors")


@pytest.mark.slow
def test_trainer_fine_tunes_and_keeps_earlier_checkpoints(device, tmp_path, earlier):
    if device != "cuda":
        pytest.skip("Trainer knows only CUDA.")
    import transformers

    kept = [earlier(name) for name in ("checkpoint-1/model.safetensors", "model.safetensors")]
    config = transformers.MixtralConfig(num_hidden_layers=1, hidden_size=1024, vocab_size=1000)
    model = transformers.AutoModelForCausalLM.from_config(config)
    ids = torch.randint(1000, (16, 512))
    data = [{"input_ids": row, "labels": row} for row in ids]
    arguments = transformers.TrainingArguments(
        tmp_path,
        max_steps=3,
        bf16=True,
        per_device_train_batch_size=2,
        save_steps=1,
        save_total_limit=1,
        report_to=[],
    )
    arguments._n_gpu = 1
    trainer = transformers.Trainer(model, arguments, train_dataset=data)
    assert trainer.train().global_step == 3
    trainer.save_model()
    model.save_pretrained(tmp_path)
    assert sorted(path for path in tmp_path.rglob("*") if path.is_file()) == sorted(kept)
    assert [path.read_bytes() for path in kept] == [REAL] * 2
    assert any("expert" in bound.taken for bound in shapes_only.bounds())


def through_accelerate(model, folder):
    from accelerate import Accelerator

    accelerator = Accelerator()
    accelerator.save_model(accelerator.prepare(model), folder)
    accelerator.save_state(folder)


def through_deepspeed(model, folder):
    from deepspeed import DeepSpeedEngine

    engine = DeepSpeedEngine.__new__(DeepSpeedEngine)  # A real save would fail on it.
    engine.destroy = lambda: None
    engine.save_checkpoint(folder)
    engine.save_16bit_model(folder)


def through_diffusers(model, folder):
    import diffusers

    unet = diffusers.UNet2DModel(block_out_channels=(32, 32, 32, 32))
    unet.save_pretrained(folder)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(folder)


def through_the_hubs_mixin(model, folder):
    from huggingface_hub import PyTorchModelHubMixin

    class Shared(torch.nn.Sequential, PyTorchModelHubMixin):
        pass

    Shared(*model).save_pretrained(folder)


def through_lightning(model, folder):
    import lightning

    lightning.Fabric(accelerator="cpu").save(folder / "last.ckpt", {"model": model})
    lightning.Trainer(accelerator="cpu", logger=False).save_checkpoint(folder / "last.ckpt")


def through_peft(model, folder):
    import peft

    peft.get_peft_model(model, peft.LoraConfig(target_modules=["0"])).save_pretrained(folder)


def through_torchscript(model, folder):
    scripted = torch.jit.script(model)
    scripted.save(folder / "model.zip")
    torch.jit.save(scripted, folder / "model.zip")


def through_export(model, folder):
    program = torch.export.export(model, (model[0].weight.new_ones(2, 1024),))
    torch.export.save(program, folder / "model.pt2")


@pytest.mark.slow
@pytest.mark.parametrize(
    "save",
    [
        through_accelerate,
        through_deepspeed,
        through_diffusers,
        through_the_hubs_mixin,
        through_lightning,
        through_peft,
        through_torchscript,
        through_export,
    ],
)
def test_a_librarys_save_writes_nothing(device, tmp_path, save):
    save(torch.nn.Sequential(torch.nn.Linear(1024, 1024, device=device)), tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert shapes_only.skipped_saves()


@pytest.mark.slow
def test_each_listed_method_exists_and_is_skipped():
    for module, classes in saving._SKIPPED.items():
        for owner, names in classes.items():
            for name in names:
                method = getattr(getattr(importlib.import_module(module), owner), name)
                assert method.__code__.co_filename == saving.__file__, (module, owner, name)
