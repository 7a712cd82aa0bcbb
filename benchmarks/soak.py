"""10,000 training steps of changing shapes on 8 threads, with forks and interrupts.

Memory must stay flat, and nothing may hang.
"""

import faulthandler
import gc
import os
import random
import resource
import signal
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import nn

import torch_ampdev
from benchmarks import timing
from torch_ampdev import _C, ampdev

DEVICE = torch_ampdev.device_type
STEPS = 10_000
THREADS = 8
ROUNDS = 10
HANG_SECONDS = 300
MIB = 2**20
# The pool keeps a few blocks of each size class, and malloc keeps an arena a thread.
ALLOWED_GROWTH = 32 * MIB


class Trainer:
    def __init__(self, seed: int) -> None:
        self.shapes = random.Random(seed)
        layers = nn.Embedding(50, 32), nn.Linear(32, 64), nn.LayerNorm(64), nn.Dropout(0.1)
        self.model = nn.Sequential(*layers, nn.Linear(64, 50)).to(DEVICE)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1, momentum=0.9)
        self.scaler = torch.amp.GradScaler(DEVICE)

    def loss(self) -> torch.Tensor:
        shape = self.shapes.randint(1, 16), self.shapes.randint(1, 64)
        tokens = torch.randint(50, shape, device=DEVICE)
        with torch.autocast(DEVICE):
            return nn.functional.cross_entropy(self.model(tokens).flatten(0, 1), tokens.flatten())

    def train(self, steps: int) -> None:
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.scaler.scale(self.loss()).backward()
            self.scaler.step(self.optimizer)
            self.scaler.update()


def child_behaves() -> bool:
    """Whether a forked child can still compute on the CPU, and is refused the device."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Forking among threads is the point.
        child = os.fork()
    if child == 0:
        signal.alarm(HANG_SECONDS // 2)
        try:
            torch.ones(64).sum()
            torch.ones(1, device=DEVICE)
        except RuntimeError as error:
            os._exit(0 if "re-initialize" in str(error) else 1)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def interrupt(trainer: Trainer) -> None:
    """Run forward and backward passes until Ctrl-C lands somewhere inside one."""
    timer = threading.Timer(trainer.shapes.uniform(0, 0.02), os.kill, (os.getpid(), signal.SIGINT))
    try:
        timer.start()
        while True:
            trainer.loss().backward()
    except KeyboardInterrupt:
        timer.join()
    # An interrupt inside autocast's __enter__ or __exit__ leaves it half done, on any device.
    torch.set_autocast_enabled(DEVICE, False)
    torch.clear_autocast_cache()


def measure(victim: Trainer) -> tuple[int, int, int]:
    victim.loss().backward()  # It queues behind what the last interrupt left to autograd.
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return ampdev.memory_allocated(), _C.host_pool_bytes(), pages * resource.getpagesize()


def main() -> bool:
    victim, *trainers = (Trainer(seed) for seed in range(THREADS + 1))
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    history, children = [], []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(ROUNDS):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            jobs = [pool.submit(trainer.train, STEPS // THREADS // ROUNDS) for trainer in trainers]
            for _ in range(10):
                children.append(child_behaves())
                interrupt(victim)
                time.sleep(0.05)
            for job in jobs:
                job.result()
            history.append(measure(victim))
    faulthandler.cancel_dump_traceback_later()
    signal.signal(signal.SIGINT, previous_handler)

    timing.print_table(
        ["steps", "allocated MiB", "reserved MiB", "resident MiB"],
        [
            [str((done + 1) * STEPS // ROUNDS), *(f"{size / MIB:.2f}" for size in sizes)]
            for done, sizes in enumerate(history)
        ],
    )
    allocated, reserved, resident = zip(*history[1:], strict=True)
    growth = max(max(sizes) - sizes[0] for sizes in (reserved, resident))
    verdicts = [
        timing.verdict("live memory is the same after each round", len(set(allocated)) == 1),
        timing.verdict(
            f"held memory grows under {ALLOWED_GROWTH // MIB} MiB after the second round",
            growth < ALLOWED_GROWTH,
        ),
        timing.verdict(f"{len(children)} forks and interrupts hang nothing", all(children)),
        timing.verdict("every model learned", all(t.loss().item() < 0.5 for t in trainers)),
    ]
    return all(verdicts)
