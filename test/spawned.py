"""A spawned process that calls the functions it is sent, which must be importable by name."""

import contextlib
import os
from pathlib import Path

import torch

SPAWN = torch.multiprocessing.get_context("spawn")
PATIENCE = 300
kept = {}  # In the child.


def serve(requests, answers, argument):
    kept["argument"] = argument
    while True:
        try:
            function, arguments = requests.get()
            answers.send(function(*arguments))
        except Exception as error:
            answers.send(error)
        arguments = None


class Child:
    def __init__(self, argument):
        self.argument, self.requests = argument, SPAWN.Queue()
        self.answers, theirs = SPAWN.Pipe(duplex=False)
        self.process = SPAWN.Process(target=serve, args=(self.requests, theirs, argument))
        self.process.start()
        theirs.close()

    def start(self, function, *arguments):
        self.requests.put((function, arguments))

    def answer(self):
        assert self.answers.poll(PATIENCE)
        if isinstance(answer := self.answers.recv(), Exception):
            raise answer
        return answer

    def __call__(self, function, *arguments):
        self.start(function, *arguments)
        return self.answer()


def keep(name, value, convert=None):
    kept[name] = convert(value) if convert else value


def evaluate(source):
    return eval(source, globals(), kept)


def shared_files():
    """This process's descriptors and mappings of shared device memory."""
    links = []
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            links.append(os.readlink(path))
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [sum("memfd:ampdev" in text for text in texts) for texts in (links, lines)]


def train(model):
    model(torch.ones(2, 3, device=model[0].weight.device)).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
