"""The switch of NVIDIA's profilers. As on a GPU that has none attached, it changes nothing."""

import contextlib


def start() -> None:
    pass


def stop() -> None:
    pass


def profile() -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()
