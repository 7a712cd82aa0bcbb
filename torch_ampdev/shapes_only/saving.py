"""Saving weights is skipped, so that no real checkpoint gives way to meaningless values."""

import functools
import inspect
import os
import pickle
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_ampdev._import_hooks import when_imported
from torch_ampdev.shapes_only import files, notices, values
from torch_ampdev.shapes_only.rebinding import rebind

# These also write other files, delete older checkpoints or upload, so they are skipped whole.
_SKIPPED: dict[str, dict[str, tuple[str, ...]]] = {
    "accelerate.accelerator": {"Accelerator": ("save_model", "save_state")},
    "deepspeed.runtime.engine": {"DeepSpeedEngine": ("save_checkpoint", "save_16bit_model")},
    "diffusers.models.modeling_utils": {"ModelMixin": ("save_pretrained", "push_to_hub")},
    "diffusers.pipelines.pipeline_utils": {"DiffusionPipeline": ("save_pretrained", "push_to_hub")},
    "huggingface_hub.hub_mixin": {"ModelHubMixin": ("save_pretrained", "push_to_hub")},
    "lightning.fabric.fabric": {"Fabric": ("save",)},
    "lightning.pytorch.trainer.trainer": {"Trainer": ("save_checkpoint",)},
    "peft.peft_model": {"PeftModel": ("save_pretrained", "push_to_hub")},
    "pytorch_lightning.trainer.trainer": {"Trainer": ("save_checkpoint",)},
    "torch.jit._script": {"RecursiveScriptModule": ("save",)},
    "transformers.modeling_utils": {"PreTrainedModel": ("save_pretrained", "push_to_hub")},
    "transformers.trainer": {
        "Trainer": ("_save_checkpoint", "save_model", "save_state", "push_to_hub")
    },
}

# What a skipped torch.save would have written, less the values, for a later torch.load.
_outlines: dict[str, str] = {}


def install() -> None:
    _guard_torch_save()
    for module, classes in _SKIPPED.items():
        when_imported(module, functools.partial(_skip_methods, classes))
    when_imported("safetensors.torch", _guard_safetensors)
    when_imported("torch.distributed.checkpoint.state_dict_saver", _skip_distributed_checkpoints)
    when_imported("torch.export", _skip_exported_programs)


def outline_of(path: Any) -> str | None:
    return _outlines.get(files.name_of(path) or "")


def storages_in(value: Any, pickle_module: Any = pickle) -> list[torch.UntypedStorage]:
    found: list[Any] = []

    class Finder(pickle_module.Pickler):
        def persistent_id(self, item: Any) -> int | None:
            if not torch.is_storage(item):
                return None
            found.append(getattr(item, "_untyped_storage", item))
            return 0

    with open(os.devnull, "wb") as nowhere:
        Finder(nowhere).dump(value)
    return found


def _skip_file(what: str, target: Any) -> None:
    notices.note_skipped(f"{what} to {files.name_of(target) or 'a buffer'}")
    files.note_unwritten(target)


@functools.cache
def _outline_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="ampdev_outlines_")


def _guard_torch_save() -> None:
    stock = torch.save

    @functools.wraps(stock)
    def save(obj: Any, f: Any, pickle_module: Any = pickle, *args: Any, **kwargs: Any) -> None:
        tensors = map(values.bytes_of, storages_in(obj, pickle_module))
        meaningless = [tensor for tensor in tensors if values.are_meaningless(tensor)]
        name = files.name_of(f)
        if name is None:
            # Pickling a tensor, such as a loss, comes through here.
            is_skipped = any(tensor.nbytes >= values.UNBACKED_BYTES for tensor in meaningless)
        else:
            is_skipped = bool(meaningless) or files.predates_this_process(name)
            _outlines.pop(name, None)
        if not is_skipped:
            files.note_written(f)
            return stock(obj, f, pickle_module, *args, **kwargs)
        _skip_file("torch.save", f)
        if name and meaningless:
            handle, _outlines[name] = tempfile.mkstemp(dir=_outline_folder().name)
            os.close(handle)
            with torch.serialization.skip_data():
                stock(obj, _outlines[name], pickle_module)
        return None

    rebind(stock, save)


def _guard_safetensors(module: ModuleType) -> None:
    stock = module.save_file

    @functools.wraps(stock)
    def save_file(tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        given = [tensor for tensor in dict(tensors).values() if isinstance(tensor, torch.Tensor)]
        if any(map(values.are_meaningless, given)) or files.predates_this_process(filename):
            _skip_file("safetensors' save_file", filename)
        else:
            files.note_written(filename)
            stock(tensors, filename, *args, **kwargs)

    rebind(stock, save_file)


def _skip_distributed_checkpoints(module: ModuleType) -> None:
    def save_state_dict(*args: Any, **kwargs: Any) -> Any:
        notices.note_skipped("saving a distributed checkpoint")
        return module.Metadata(state_dict_metadata={})

    # Every public way to save, async_save too, comes through it.
    vars(module)["_save_state_dict"] = save_state_dict


def _skip_exported_programs(module: ModuleType) -> None:
    @functools.wraps(module.save)
    def save(ep: Any, f: Any, *args: Any, **kwargs: Any) -> None:
        _skip_file("torch.export.save", f)

    rebind(module.save, save)


def _skip_methods(classes: dict[str, tuple[str, ...]], module: ModuleType) -> None:
    for owner_name, names in classes.items():
        owner = getattr(module, owner_name, None)
        for name in names:
            if hasattr(owner, name):
                setattr(owner, name, _skipping(f"{owner_name}.{name}", getattr(owner, name)))


def _skipping(label: str, stock: Callable[..., Any]) -> Callable[..., None]:
    @functools.wraps(stock)
    def skip(*args: Any, **kwargs: Any) -> None:
        given = inspect.signature(stock).bind(*args, **kwargs).arguments
        folder = given.get("save_directory") or given.get("output_dir")
        notices.note_skipped(f"{label} to {folder}" if folder else label)
        if folder:
            os.makedirs(folder, exist_ok=True)  # Programs go on to put their own files there.

    return skip
