"""What happens at import, fork and exit. Most need a process of its own."""

import concurrent.futures
import contextvars
import weakref

import pytest
import torch
from support import run_python, thread_count
from torch.utils.data import DataLoader

from torch_ampdev import _C


def test_importing_torch_alone_does_not_load_the_package():
    run_python("import sys, torch; assert 'torch_ampdev' not in sys.modules", AMPDEV_AS_CUDA="")


def test_import_after_a_backward_and_what_it_leaves_of_the_cpu():
    run_python("""
        import threading, torch

        def on_cpu():
            torch.manual_seed(0)
            x = torch.randn(64, 64, requires_grad=True)
            with torch.autocast("cpu"):
                y = torch.dropout(x @ x, 0.5, True)
            return y, *torch.autograd.grad(y.sum(), x), x.half() @ x.half()

        before = on_cpu()
        import torch_ampdev
        torch.testing.assert_close(on_cpu(), before, rtol=0, atol=0)
        assert not torch.ampdev.is_initialized()

        x = torch.ones(2, device=f"{torch_ampdev.device_type}:1", requires_grad=True)
        (x * 2).sum().backward()
        thread = threading.Thread(target=lambda: (x * 3).sum().backward())
        thread.start()
        thread.join()
        assert x.grad.tolist() == [5, 5]
    """)


def test_the_exit_hook_leaves_autograds_threads_no_python_object(device, monkeypatch):
    # Each backward() hands the device's thread a copy of the caller's context.
    class Context:
        pass

    def copy_context():
        context = Context()
        alive.add(context)
        return context

    alive = weakref.WeakSet()
    handed = int(hasattr(torch.autograd.graph, "contextvars"))  # Older releases hand none.
    monkeypatch.setattr(contextvars, "copy_context", copy_context)
    x = torch.ones(1, device=device, requires_grad=True)
    x.register_hook(lambda _: seen.append(len(alive)))
    for _ in range(50):
        seen = []
        x.sum().backward()
        _C.drain_autograd_threads()
        assert (seen, len(alive)) == ([handed], 0)


@pytest.mark.slow
def test_a_script_that_ends_in_backward_exits_cleanly():
    script = """
        import torch, torch_ampdev

        class Double(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 2)
            backward = staticmethod(lambda ctx, gradient: gradient * 2)

        x = torch.ones(8, device=torch_ampdev.device_type, requires_grad=True)
        Double.apply(x).sum().backward()
    """
    # The abort needs a busy machine, so run more at once than there are cores.
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: run_python(script, check=False), range(18)))
    assert [(result.returncode, result.stderr) for result in results if result.returncode] == []


@pytest.mark.slow
def test_exit_does_not_wait_for_a_daemon_threads_blocked_backward():
    script = """
        import threading, torch, torch_ampdev

        is_blocked = threading.Event()
        x = torch.ones(3, device=torch_ampdev.device_type, requires_grad=True)
        x.register_hook(lambda _: is_blocked.set() or threading.Event().wait())
        threading.Thread(target=x.sum().backward, daemon=True).start()
        is_blocked.wait()
        torch.ones(3, device=f"{torch_ampdev.device_type}:1", requires_grad=True).sum().backward()
        raise SystemExit(7)
    """
    result = run_python(script, check=False, timeout=120)
    assert result.returncode == 7, result.stderr


FORK = """
        import os, signal, threading, torch, torch_ampdev

        device = torch_ampdev.device_type
        torch.set_num_threads(1)

        def in_child(work):
            child = os.fork()
            if child == 0:
                signal.alarm(60)
                try:
                    work()
                except RuntimeError as error:
                    os._exit(2 if "Cannot re-initialize" in str(error) else 1)
                os._exit(0)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
"""


def test_a_forked_child_can_use_the_device_only_if_the_parent_has_not():
    run_python(
        FORK
        + """
        torch.manual_seed(0)
        assert in_child(lambda: torch.ones(2, device=device).sum()) == 0
        x = torch.ones(2, device=device)
        assert in_child(lambda: torch.ones(2, device=device)) == 2
        assert in_child(x.cpu) == 2
        assert in_child(lambda: torch.manual_seed(1)) == 0
        """
    )


def test_forking_while_another_thread_allocates_does_not_hang_the_child():
    run_python(
        FORK
        + """
        done = threading.Event()

        def allocate():
            while not done.is_set():
                torch.empty(2**20, device=device)
                torch.ampdev.empty_cache()

        thread = threading.Thread(target=allocate)
        thread.start()
        convolve = lambda: torch.conv2d(torch.ones(2, 8, 32, 32), torch.ones(8, 8, 3, 3))
        codes = [in_child(convolve) for _ in range(30)]
        done.set()
        assert codes == [0] * 30, codes
        """
    )


def test_data_loader_workers_feed_the_device(device):
    total = torch.zeros((), device=device)
    for batch in DataLoader(torch.arange(16.0), batch_size=4, num_workers=2, pin_memory=True):
        assert batch.is_pinned()
        total += batch.to(device, non_blocking=True).sum()
    assert total == 120


def test_a_small_op_gives_the_thread_count_back_even_if_it_fails(device):
    x = torch.ones(2, 2, device=device)
    with thread_count(3):
        x.softmax(1)
        with pytest.raises(RuntimeError, match="out of range"):
            x.topk(5)
        assert torch.get_num_threads() == 3
