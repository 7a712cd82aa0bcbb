"""Runs tests on two local ranks, which are started once and serve every test file.

    @on_ranks
    def test_sums(rank, device):
        tensor = torch.ones(1, device=device)
        dist.all_reduce(tensor)
        assert tensor.item() == 2

The body runs on both ranks, once for each identity, in an initialized default group: "gloo" as
"ampdev" and "nccl" as "cuda". It may take `rank` and `device` (the rank's own, with its index), and
any parameters that can be pickled. Put `parametrize` above `on_ranks`, and define the test at the
top level of its module. A race is an error. After a failure the next test gets new ranks.
"""

import atexit
import datetime
import functools
import importlib.util
import inspect
import os
import socket
import subprocess
import sys
import tempfile
import traceback
import warnings
from multiprocessing.connection import Connection, wait
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

WORLD_SIZE = 2
BACKENDS = {"ampdev": "gloo", "cuda": "nccl"}
TIMEOUT = datetime.timedelta(seconds=120)


class Ranks:
    """The processes of one identity."""

    def __init__(self, identity):
        self._folder = tempfile.TemporaryDirectory()
        environment = os.environ | {
            "AMPDEV_AS_CUDA": str(int(identity == "cuda")),
            "AMPDEV_DEVICE_COUNT": str(WORLD_SIZE),
            "GLOO_SOCKET_IFNAME": "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        }
        self._connections, self._processes = [], []
        for rank in range(WORLD_SIZE):
            ours, theirs = socket.socketpair()
            with theirs, self._log(rank).open("a") as log:
                arguments = [str(rank), str(theirs.fileno()), self._folder.name]
                process = subprocess.Popen(
                    [sys.executable, "-X", "faulthandler", __file__, *arguments],
                    env=environment,
                    pass_fds=[theirs.fileno()],
                    stdout=log,
                    stderr=log,
                )
            self._processes.append(process)
            self._connections.append(Connection(ours.detach()))

    def run(self, function, **arguments):
        """Call a top-level function on every rank, and fail as soon as it fails on one."""
        request = (inspect.getfile(function), function.__name__, arguments)
        for rank, connection in enumerate(self._connections):
            self._log(rank).write_text("")
            connection.send(request)
        pending = list(self._connections)
        while pending:
            ready = wait(pending, timeout=3 * TIMEOUT.total_seconds())
            connection = (ready or pending)[0]
            rank = self._connections.index(connection)
            try:
                error = connection.recv() if ready else "It did not answer."
            except (EOFError, ConnectionError):
                error = "It died."
            if error:
                pytest.fail(f"Rank {rank}: {error}\n{self._log(rank).read_text()}", pytrace=False)
            pending.remove(connection)

    def close(self):
        for process, connection in zip(self._processes, self._connections, strict=True):
            process.kill()
            process.wait()
            connection.close()
        self._folder.cleanup()

    def _log(self, rank):
        return Path(self._folder.name, f"rank{rank}.log")


_running = {}


def _stop(identity):
    if identity in _running:
        _running.pop(identity).close()


for _identity in BACKENDS:
    atexit.register(_stop, _identity)


def on_ranks(function=None, *, identities=tuple(BACKENDS), spoils_ranks=False):
    """Make a test of `function`. With `spoils_ranks`, the next test gets new ranks."""
    if function is None:
        return functools.partial(on_ranks, identities=identities, spoils_ranks=spoils_ranks)

    @functools.wraps(function)
    def test(identity, **arguments):
        if identity not in _running:
            _running[identity] = Ranks(identity)
        is_reusable = False
        try:
            _running[identity].run(function, **arguments)
            is_reusable = not spoils_ranks
        finally:
            if not is_reusable:
                _stop(identity)

    names = [n for n in inspect.signature(function).parameters if n not in ("rank", "device")]
    test.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in ("identity", *names)]
    )
    return pytest.mark.parametrize("identity", identities)(test)


@functools.cache
def _load(path):
    spec = importlib.util.spec_from_file_location(f"on_ranks_{Path(path).stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _serve(rank, connection, folder):
    import torch_ampdev

    device = torch.device(torch_ampdev.device_type, rank)
    torch.accelerator.set_device_index(rank)
    dist.init_process_group(
        BACKENDS[device.type],
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=WORLD_SIZE,
        timeout=TIMEOUT,
    )
    while True:
        try:
            path, name, arguments = connection.recv()
        except EOFError:
            return
        try:
            function = inspect.unwrap(getattr(_load(path), name))
            wanted = inspect.signature(function).parameters
            given = {"rank": rank, "device": device} | arguments
            torch.manual_seed(0)
            warnings.filterwarnings("error", "A race", torch_ampdev.HazardWarning)
            function(**{key: value for key, value in given.items() if key in wanted})
        except (Exception, pytest.fail.Exception):
            connection.send(traceback.format_exc())
        else:
            connection.send(None)


if __name__ == "__main__":
    _serve(int(sys.argv[1]), Connection(int(sys.argv[2])), sys.argv[3])
