"""Device tensors that are sent to another process. One child serves all the tests."""

import gc
import os
import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from spawned import Child, evaluate, keep, shared_files, train
from support import run_python
from torch import nn

from torch_ampdev import ampdev, device_type


@pytest.fixture(scope="module")
def child():
    started = Child(torch.zeros(2, device=device_type))
    yield started
    started.process.kill()
    started.process.join()


def test_each_side_sees_the_others_writes_to_an_argument(child):
    child.argument.add_(1)
    assert child(evaluate, "argument.mul_(3).tolist()") == [3, 3]
    assert child.argument.tolist() == [3, 3]


@pytest.mark.parametrize("dtype", [torch.half, torch.int64, torch.bool, torch.complex64])
def test_views_keep_their_layout_their_device_and_their_one_storage(child, device, dtype):
    whole = torch.zeros(3, 4, dtype=dtype, device=f"{device}:1")
    child(keep, "rows", whole[1:])
    child(keep, "column", whole.t()[2])
    assert child(evaluate, "column.device, column.stride()") == (whole.device, (4,))
    assert child(evaluate, "rows.untyped_storage() is column.untyped_storage()")
    assert child(evaluate, "column.fill_(1).numel()") == 3
    assert whole.tolist() == [[0, 0, 1, 0]] * 3


def test_a_child_trains_the_parents_model(child, device):
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Linear(2, 1))
    on_device = pickle.loads(pickle.dumps(model)).to(device).share_memory()
    train(model)
    child(train, on_device)
    torch.testing.assert_close(on_device.state_dict(), model.state_dict(), check_device=False)


def test_empty_and_sparse_tensors_arrive(child, device):
    empty, sparse = torch.ones(0, 2, device=f"{device}:1"), torch.eye(2, device=device).to_sparse()
    child(keep, "pair", (empty, sparse))
    assert child(evaluate, "pair[0].device, pair[0].shape") == (empty.device, empty.shape)
    assert child(evaluate, "pair[1].to_dense().tolist()") == [[1, 0], [0, 1]]


def test_a_tensor_comes_back_through_a_pipe_though_its_sender_drops_it(child, device):
    before = ampdev.memory_allocated()
    received = child(evaluate, f"torch.arange(3, device='{device}')")
    child(evaluate, f"torch.full((3,), 9, device='{device}')")
    assert received.tolist() == [0, 1, 2]
    assert ampdev.memory_allocated() <= before


def test_the_sender_pays_as_before(child, device):
    tensor = torch.ones(1000, device=device)
    gc.collect()
    before = ampdev.memory_allocated()
    child(keep, "paid", tensor)
    assert ampdev.memory_allocated() == before


@pytest.mark.parametrize("count", [1 << 10, 1 << 22])
def test_no_write_is_lost_while_a_queue_sends(child, device, count):
    tensor, steps = torch.zeros(count, device=device), 0
    child.start(keep, "busy", tensor)
    while not child.answers.poll():
        tensor.add_(1)
        steps += 1
    child.answer()
    assert child(evaluate, "busy.unique().tolist()") == [steps]


def test_many_tensors_take_few_descriptors_and_leave_nothing(child, device):
    gc.collect()
    before, theirs, files = shared_files(), child(shared_files), set(os.listdir("/dev/shm"))
    tensors = [torch.ones(1, device=device) for _ in range(2000)]
    child(keep, "many", tensors)
    assert shared_files()[0] <= before[0] + 1
    assert not any("torch" in name for name in set(os.listdir("/dev/shm")) - files)
    assert child(evaluate, "sum(many).item()") == 2000
    child(keep, "many", None)
    del tensors
    assert shared_files() <= before
    assert child(shared_files) == theirs


def test_a_received_tensor_is_neither_sent_on_nor_resized(child):
    with pytest.raises(RuntimeError, match="received from another process"):
        child(evaluate, "argument[:1]")
    with pytest.raises(RuntimeError, match="not resizable"):
        child(evaluate, "argument.view(-1).resize_(1000)")
    assert child(evaluate, "argument.clone()").tolist() == child.argument.tolist()


def test_a_process_cannot_receive_its_own_tensor(device):
    with pytest.raises(RuntimeError, match="invalid device context"):
        pickle.loads(ForkingPickler.dumps(torch.ones(1, device=device)))


def test_sending_borrowed_memory_warns(child, device):
    alias = torch.from_dlpack(torch.ones(1, device=device))
    with pytest.warns(UserWarning, match="no longer shares"):
        sent = bytes(ForkingPickler.dumps(alias))
    child(keep, "borrowed", sent, pickle.loads)
    assert child(evaluate, "borrowed.item()") == 1


def test_only_an_interprocess_event_is_sent(child, device):
    event = ampdev.default_stream(1).record_event(ampdev.Event(interprocess=True))
    child(keep, "event", event)
    assert child(evaluate, "event.synchronize(), event.query(), event.device.index")[1:] == (
        True,
        1,
    )
    with pytest.raises(torch.AcceleratorError, match="invalid resource handle"):
        ForkingPickler.dumps(ampdev.Event())


def test_a_forked_child_cannot_receive_and_a_dead_sender_cannot_send():
    """The first child is forked before the device is used, so it may use it."""
    run_python("""
        import pickle, pytest, torch, torch_ampdev
        from multiprocessing.reduction import ForkingPickler

        def in_a_fork(function):
            context = torch.multiprocessing.get_context("fork")
            ours, theirs = context.Pipe()
            process = context.Process(target=lambda: theirs.send(function()))
            process.start()
            process.join()
            assert process.exitcode == 0
            return ours.recv()

        def send():
            return bytes(ForkingPickler.dumps(torch.ones(1, device=torch_ampdev.device_type)))

        def refusal(sent):
            with pytest.raises(RuntimeError) as raised:
                pickle.loads(sent)
            return str(raised.value)

        assert "has ended" in refusal(in_a_fork(send))
        sent = send()
        assert "forked subprocess" in in_a_fork(lambda: refusal(sent))
    """)
