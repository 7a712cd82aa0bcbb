"""A card's recordings: one file for each suite, in a folder named for the card."""

import json
import lzma
from pathlib import Path
from typing import NamedTuple

RECORDINGS = Path(__file__).with_name("recordings")
H100 = RECORDINGS / "h100"


class Recording(NamedTuple):
    machine: dict
    cases: dict  # Each case's outcome, by name.


def path_of(folder, suite):
    return folder / f"{suite}.json.xz"


def load(folder, suite):
    return Recording(**json.loads(lzma.decompress(path_of(folder, suite).read_bytes())))


def save(folder, suite, recording):
    folder.mkdir(parents=True, exist_ok=True)
    path_of(folder, suite).write_bytes(lzma.compress(json.dumps(recording._asdict()).encode()))
