import concurrent.futures
import copy
import io
import pickletools
import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from torch_ampdev import _C, ampdev


def test_it_looks_like_a_gpu():
    assert torch.cuda.is_available()
    assert torch.backends.cuda.is_built()
    assert torch.version.cuda
    assert torch.cuda.device_count() == 2
    assert torch.accelerator.current_accelerator().type == "cuda"
    with ampdev.use_model("t4"):
        assert torch.cuda.get_device_capability() == (7, 5)
        assert torch.cuda.get_device_properties(0).multi_processor_count == 40
        assert not torch.cuda.is_bf16_supported(including_emulation=False)


@pytest.mark.parametrize("name", _C.model_names())
def test_the_card_has_its_real_name_and_a_short_one(name):
    with ampdev.use_model(name):
        real = torch.cuda.get_device_name()
        assert torch.cuda.get_device_properties().gcnArchName == real != name
    assert all(part in real.lower().replace(" ", "") for part in name.split("-"))
    with ampdev.use_model(f" {real.upper()}"):
        assert ampdev.get_device_name() == name


@pytest.mark.filterwarnings("error")
def test_cudnn_is_there_and_has_its_flags():
    cudnn = torch.backends.cudnn
    assert cudnn.version() >= 90000
    assert cudnn.is_acceptable(torch.ones(1).cuda())
    with cudnn.flags(enabled=True, benchmark=True, benchmark_limit=3):
        assert cudnn.benchmark
        assert nn.LSTM(2, 2).cuda()(torch.ones(1, 2).cuda())[0].is_cuda
    assert not cudnn.benchmark


def test_cudnns_convolutions_match_the_cpu():
    x, weight = torch.randn(2, 4, 7, 6), torch.randn(4, 2, 2, 3)
    padding, extra, stride, dilation, flags = (1, 0), (1, 0), (2, 1), (1, 2), (False, True, True)
    both = x.cuda(), weight.cuda()
    assert_close(
        torch.cudnn_convolution(*both, padding, stride, dilation, 2, *flags).cpu(),
        F.conv2d(x, weight, None, stride, padding, dilation, 2),
    )
    assert_close(
        torch.cudnn_convolution_transpose(*both, padding, extra, stride, dilation, 2, *flags).cpu(),
        F.conv_transpose2d(x, weight, None, stride, padding, extra, 2, dilation),
    )


def in_a_thread():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return pool.submit(lambda: torch.ones(1).cuda()).result()


def in_a_device_block():
    with torch.device("cuda"):
        return torch.ones(1)


def in_torchscript():
    return torch.jit.CompilationUnit("def f(): return torch.ones(1, device='cuda')\n").f()


@pytest.mark.parametrize(
    "make",
    [
        in_a_thread,
        in_a_device_block,
        in_torchscript,
        lambda: torch.ones(1).to(0),
        lambda: torch.cuda.FloatTensor([1]),
        lambda: torch.ones(1).type("torch.cuda.FloatTensor"),
        lambda: torch.rand(1, device="cuda", generator=torch.Generator("cuda")),
    ],
)
def test_tensors_really_are_on_cuda(make):
    tensor = make()
    assert (tensor.is_cuda, str(tensor.device)) == (True, "cuda:0")
    assert torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.CUDA)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_the_default_tensor_type():
    torch.set_default_tensor_type("torch.cuda.DoubleTensor")
    try:
        assert isinstance(torch.ones(1), torch.cuda.DoubleTensor)
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert torch.ones(1).type() == "torch.FloatTensor"


def test_devices_streams_and_events():
    side = torch.cuda.Stream(device=1)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(side):
        assert (torch.cuda.current_device(), torch.cuda.current_stream()) == (1, side)
        start.record()
        assert torch.ones(1).cuda().get_device() == 1
        end.record()
    torch.cuda.synchronize()
    assert isinstance(torch.cuda.current_stream(), torch.cuda.Stream)
    assert torch.cuda.current_stream() == torch.cuda.default_stream(0)
    assert start.elapsed_time(end) > 0
    assert not torch.cuda.is_current_stream_capturing()


def test_generators():
    torch.cuda.manual_seed(3)
    state = torch.cuda.get_rng_state()
    drawn = torch.rand(3, device="cuda")
    torch.cuda.set_rng_state(state)
    with torch.random.fork_rng(devices=[0]):
        torch.rand(5, device="cuda")
    assert torch.equal(torch.rand(3, device="cuda"), drawn)
    assert (torch.cuda.initial_seed(), state.numel()) == (3, 16)


def test_memory_statistics():
    torch.cuda.init()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.empty(1024, device="cuda")
    assert torch.cuda.max_memory_allocated() - before == 4096
    assert torch.cuda.mem_get_info() == ampdev.mem_get_info()
    assert "Allocated memory" in torch.cuda.memory_summary()
    with pytest.raises(torch.cuda.OutOfMemoryError, match=r"CUDA out of memory\."):
        torch.empty(2**50, device="cuda")


def test_nvtx_ranges_nest():
    with torch.cuda.nvtx.range("outer"):
        assert torch.cuda.nvtx.range_push("inner") == 1
        torch.cuda.nvtx.mark("here")
        assert torch.cuda.nvtx.range_pop() == 1


def test_storages():
    storage = torch.UntypedStorage([1, 2], device="cuda:1")
    assert storage.resize_(4).device == torch.device("cuda:1")
    assert copy.deepcopy(storage).cpu().tolist()[:2] == [1, 2]
    assert torch.UntypedStorage(3).resize_(5).device.type == "cpu"


def test_a_checkpoint_names_cuda_and_nothing_of_ours():
    file = io.BytesIO()
    torch.save(nn.Linear(2, 2).cuda().state_dict(), file)
    pickled = zipfile.ZipFile(file).read("archive/data.pkl")
    assert "cuda:0" in [argument for _, argument, _ in pickletools.genops(pickled)]
    assert b"ampdev" not in pickled
    file.seek(0)
    assert torch.load(file)["weight"].is_cuda


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torch_cuda_amp_trains_and_skips_overflows():
    model = nn.Linear(4, 4).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scaler = torch.cuda.amp.GradScaler(init_scale=2.0**18)
    moved = []
    for _ in range(6):
        before = model.weight.detach().clone()
        optimizer.zero_grad()
        with torch.cuda.amp.autocast():
            y = model(torch.ones(4, device="cuda"))
        scaler.scale(y.float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        moved.append(not torch.equal(model.weight, before))
    assert y.dtype == torch.half
    assert moved == [False] * 3 + [True] * 3


@pytest.mark.parametrize("softmax", [F.softmax, F.log_softmax])
def test_softmax_goes_from_half_to_float_and_back(softmax):
    def run(where):
        x = values.to(where, copy=True).requires_grad_()
        y = softmax(x, 1, dtype=torch.float)
        y.square().sum().backward()
        return y, x.grad

    values = torch.randn(3, 7).half()
    assert_close(run("cuda"), run("cpu"), check_device=False)


@pytest.mark.parametrize("device_ids", [[0], [0, 1]])
def test_data_parallel_matches_one_device(device_ids):
    model, x = nn.Linear(3, 2).cuda(), torch.randn(5, 3, device="cuda")
    results = []
    for module in (model, nn.DataParallel(model, device_ids)):
        model.zero_grad()
        y = module(x)
        y.square().sum().backward()
        results.append((y, model.weight.grad))
    assert_close(*results)


def test_the_profiler_times_cuda_ops():
    x = torch.ones(64, 64, device="cuda")
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profiler:
        x @ x
    assert {row.key: row for row in profiler.key_averages()}["aten::mm"].device_time_total > 0
