"""The `ampdev` command."""

import argparse
from collections.abc import Sequence

import torch

from torch_ampdev import ampdev
from torch_ampdev._native import _C, device_type
from torch_ampdev.cli import fit, run


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ampdev", description="A PyTorch device that gives a GPU's answers on the CPU."
    )
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    info = commands.add_parser("info", help="show the model, devices, instruction set and torch")
    info.set_defaults(handler=_info)
    run.add_arguments(commands.add_parser("run", help="run a CUDA program on an emulated GPU"))
    fit.add_arguments(commands.add_parser("fit", help="say whether a program fits a card's memory"))
    arguments = parser.parse_args(argv)
    return arguments.handler(arguments)


def _info(_: argparse.Namespace) -> int:
    card = ampdev.get_device_properties()
    devices = (f"{device_type}:{index}" for index in range(ampdev.device_count()))
    active, best = _C.active_isa().name, _C.best_isa().name
    rows = {
        "model": f"{card.name} (capability {card.major}.{card.minor}, "
        f"{card.multi_processor_count} multiprocessors)",
        "devices": ", ".join(devices),
        "memory": f"{card.total_memory / 2**30:.3g} GiB a device",
        "instruction set": active if active == best else f"{active} (the CPU has {best})",
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    for name, value in rows.items():
        print(f"{name + ':':<17}{value}")
    return 0
