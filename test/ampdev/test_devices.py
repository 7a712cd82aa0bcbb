import threading

import pytest
import torch

from torch_ampdev import _C, ampdev


def test_the_modules_are_one_under_every_name():
    import torch.ampdev.amp.grad_scaler
    import torch_ampdev.amp

    assert torch.ampdev is ampdev
    assert torch.ampdev.amp is torch_ampdev.amp is ampdev.amp
    assert torch.ampdev.amp.grad_scaler.GradScaler is ampdev.amp.GradScaler


def test_tensors_and_modules_get_methods(device):
    assert torch.ones(1).ampdev().is_ampdev
    assert not torch.ones(1).is_ampdev
    assert torch.nn.Linear(1, 1).ampdev(1).weight.device == torch.device(device, 1)


def test_selecting_a_device(device):
    assert (ampdev.device_count(), ampdev.current_device()) == (2, 0)
    with pytest.raises(KeyError), ampdev.device(f"{device}:1"):
        assert ampdev.current_device() == torch.accelerator.current_device_index() == 1
        with ampdev.device(-1), ampdev.device_of(torch.ones(1)):
            assert ampdev.current_device() == 1
        raise KeyError
    assert ampdev.current_device() == 0


def test_each_thread_has_its_own_device():
    thread = threading.Thread(target=ampdev.set_device, args=(1,))
    thread.start()
    thread.join()
    assert ampdev.current_device() == 0


@pytest.mark.parametrize(
    "use",
    [
        ampdev.set_device,
        ampdev.memory_allocated,
        ampdev.get_device_name,
        ampdev.get_rng_state,
        ampdev.Stream,
        lambda where: torch.ones(1, device=where),
        lambda where: torch.ones(1).to(where),
    ],
)
def test_a_missing_device_raises(device, use):
    with pytest.raises(torch.AcceleratorError, match=r"(?s)invalid device.* 2\. .*_DEVICE_COUNT"):
        use(f"{device}:2")


def test_only_cudas_generator_takes_a_missing_device(device):
    if device == "cuda":
        assert torch.Generator("cuda:2").device.index == 2
    else:
        with pytest.raises(torch.AcceleratorError, match="invalid device ordinal 2"):
            torch.Generator(f"{device}:2")


def test_the_cpu_is_not_one_of_the_devices():
    with pytest.raises(ValueError, match="but got: cpu"):
        ampdev.set_device("cpu")


def test_it_is_torchs_accelerator(device):
    assert torch.accelerator.is_available()
    assert torch.accelerator.current_accelerator().type == device
    assert torch.accelerator.device_count() == 2
    with torch.accelerator.device_index(1):
        torch.accelerator.synchronize()
        assert ampdev.current_device() == 1


def test_the_accelerators_synchronize_reaches_the_device(device):
    torch.ones(1, device=device)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.accelerator.synchronize(7)


@pytest.mark.parametrize(
    ("name", "geometry", "capability", "has_bf16"),
    [
        ("h100", (132, 2048), (9, 0), True),
        ("A100", (108, 2048), (8, 0), True),
        ("t4", (40, 1024), (7, 5), False),
        (" GTX 1080 Ti ", (28, 2048), (6, 1), False),
        ("Ascend910B", (132, 2048), (8, 0), True),
        ("Ascend910A", (132, 2048), (7, 0), False),
    ],
)
def test_models(name, geometry, capability, has_bf16):
    with ampdev.use_model(name):
        card = ampdev.get_device_properties()
        assert (card.multi_processor_count, card.max_threads_per_multi_processor) == geometry
        assert ampdev.get_device_capability() == capability
        assert ampdev.is_bf16_supported() == has_bf16
    assert ampdev.get_device_name() == "h100"


# Recorded on an H100 80GB HBM3, less what tells one such card from another.
H100 = {
    "L2_cache_size": 52428800,
    "clock_rate": 1980000,
    "is_integrated": 0,
    "is_multi_gpu_board": 0,
    "major": 9,
    "max_threads_per_block": 1024,
    "max_threads_per_multi_processor": 2048,
    "memory_bus_width": 5120,
    "memory_clock_rate": 2619000,
    "minor": 0,
    "multi_processor_count": 132,
    "regs_per_multiprocessor": 65536,
    "shared_memory_per_block": 49152,
    "shared_memory_per_block_optin": 232448,
    "shared_memory_per_multiprocessor": 233472,
    "warp_size": 32,
}


def test_an_h100_has_the_recorded_properties():
    card = ampdev.get_device_properties()
    own = {
        "name",
        "gcnArchName",
        "total_memory",
        "uuid",
        "pci_bus_id",
        "pci_device_id",
        "pci_domain_id",
    }
    assert {name for name in dir(card) if name[0] != "_"} == own | set(H100)
    assert {name: getattr(card, name) for name in H100} == H100
    assert card.gcnArchName == card.name
    assert repr(card).endswith("pci_domain_id=0, L2_cache_size=50MB)")


NAMES = {
    "a100": ["A100 80GB", "a100-80g", "NVIDIA A100", "A100_SXM4_80GB"],
    "a100-40gb": ["A100 40GB", "a100 40 gb", "A100-SXM4-40GB"],
    "a10": ["A10", "NVIDIA A10 24GB"],
    "rtx4090": ["RTX 4090", "4090", "GeForce RTX 4090 24GB"],
    "gtx1080ti": ["1080 Ti"],
    "h100": ["H100 SXM", "h100-80gb", "nvidiah10080gbhbm3"],
    "v100": ["Tesla V100", "V100 16GiB"],
    "l40s": ["L40S"],
}


@pytest.mark.parametrize("name", _C.model_names())
def test_a_model_answers_to_the_names_that_people_type(name):
    for typed in [name, _C.find_model(name, "").full_name, *NAMES.get(name, [])]:
        with ampdev.use_model(typed):
            assert ampdev.get_device_name() == name


@pytest.mark.parametrize("typed", ["V100 32GB", "H100 PCIe", "A10G", "L40", "3090 Ti", "nvidia"])
def test_a_similar_card_is_not_taken_for_a_known_one(typed):
    with pytest.raises(ValueError, match="not a known model"), ampdev.use_model(typed):
        pass


BANDWIDTHS = {
    "a100": 2039,
    "a100-40gb": 1555,
    "l40s": 864,
    "l4": 300,
    "a10": 600,
    "rtx4090": 1008,
    "rtx3090": 936,
    "t4": 320,
    "gtx1080ti": 484,
}


@pytest.mark.parametrize(("name", "published"), BANDWIDTHS.items())
def test_the_memory_figures_give_the_published_gigabytes_a_second(name, published):
    with ampdev.use_model(name):
        card = ampdev.get_device_properties()
    assert 2 * card.memory_clock_rate * card.memory_bus_width // 8 // 10**6 == published


@pytest.mark.parametrize("name", _C.model_names())
def test_every_model_has_properties_that_tell_its_cards_apart(name):
    with ampdev.use_model(name):
        first, second = map(ampdev.get_device_properties, range(2))
    assert (first.uuid != second.uuid, first.pci_bus_id != second.pci_bus_id) == (True, True)
    assert first.shared_memory_per_block <= first.shared_memory_per_block_optin
    assert first.shared_memory_per_block_optin <= first.shared_memory_per_multiprocessor


def test_a_model_holds_in_backward(device):
    seen = []
    x = torch.ones(1, device=device, requires_grad=True)
    x.register_hook(lambda _: seen.append((threading.get_ident(), ampdev.get_device_name())))
    with ampdev.use_model("t4"):
        (x * 2).backward()
    ((thread, name),) = seen
    assert (name, thread != threading.get_ident()) == ("t4", True)


def test_an_unknown_model_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'h300'.*h100, h200, b200"), ampdev.use_model("h300"):
        pass


def test_legacy_tensor_types(device):
    half = ampdev.HalfTensor([[1, 2]])
    assert (half.device.type, half.dtype, half.tolist()) == (device, torch.half, [[1, 2]])
    assert half.type() == f"torch.{device}.HalfTensor"
    assert isinstance(half, ampdev.HalfTensor)
    assert not isinstance(half, ampdev.FloatTensor)
    assert not isinstance(half.cpu(), ampdev.HalfTensor)
    assert ampdev.LongTensor(2, 3).shape == (2, 3)
    assert isinstance(torch.ones(2).type(ampdev.IntTensor), ampdev.IntTensor)
    assert isinstance(torch.ones(2).type(half.type()), ampdev.HalfTensor)
