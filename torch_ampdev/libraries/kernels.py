"""Hugging Face's `kernels`, which Transformers asks for faster layers at `train` and `eval`.

It refuses a device that it has not heard of. With ours accepted, it finds no kernel for it and
keeps each layer's own code.
"""

import sys

from torch_ampdev._native import device_type


def install() -> None:
    kernelize = getattr(sys.modules["kernels"], "kernelize", None)  # A program's own has none.
    names = getattr(kernelize, "__globals__", {})
    if validate := names.get("_validate_device_type"):
        names["_validate_device_type"] = lambda name: name == device_type or validate(name)
