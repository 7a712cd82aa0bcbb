import pytest
import torch


@pytest.fixture
def gpu(device):
    """`torch.cuda` or `torch.ampdev`."""
    module = torch.get_device_module(device)
    yield module
    module.set_sync_debug_mode("default")
    module.set_stream(module.default_stream(0))


@pytest.fixture
def capture(gpu, device):
    """Gives a graph of a function, and its static result."""

    def capture(function, **options):
        graph = gpu.CUDAGraph()
        with gpu.graph(graph, **options):
            result = function()
        return graph, result

    # cuBLAS must have started, on autograd's thread too.
    weight = torch.ones(2, 2, device=device, requires_grad=True)
    (weight @ weight).sum().backward()
    yield capture
    capture(weight.detach().neg)  # It frees the generator, which a failed capture leaves unusable.
