import pytest
import torch

from torch_ampdev import amp


def state(device):
    return (
        torch.is_autocast_enabled(device),
        torch.get_autocast_dtype(device),
        torch.is_autocast_cache_enabled(),
    )


@pytest.mark.parametrize("as_decorator", [False, True])
def test_an_exception_restores_the_state(device, as_decorator):
    context = amp.autocast(dtype=torch.bfloat16, cache_enabled=False)

    def fail():
        assert state(device) == (True, torch.bfloat16, False)
        raise KeyError

    before = state(device)
    with pytest.raises(KeyError):
        if as_decorator:
            context(fail)()
        else:
            with context:
                fail()
    assert state(device) == before


def test_a_decorated_function_may_call_itself(device):
    @amp.autocast()
    def power(x, exponent):
        return x if exponent == 1 else x @ power(x, exponent - 1)

    assert power(torch.eye(2, device=device), 3).dtype is torch.float16
    assert power.__name__ == "power"
    assert not torch.is_autocast_enabled(device)


def test_a_decorator_can_switch_autocast_off(device):
    x = torch.eye(2, device=device)
    with amp.autocast():
        assert amp.autocast(enabled=False)(lambda: x @ x)().dtype is torch.float32
        assert (x @ x).dtype is torch.float16


def test_it_leaves_cpu_tensors_alone():
    with amp.autocast():
        assert (torch.eye(2) @ torch.eye(2)).dtype is torch.float32


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.filterwarnings("error")
def test_float32_widens_the_operands(device, dtype):
    x = torch.full((4, 4), 256.0, dtype=dtype, device=device)
    for context in (torch.autocast(device, torch.float32), amp.autocast(dtype=torch.float32)):
        with context:
            for product in (x @ x, x @ x.float()):
                assert (product.dtype, product[0, 0].item()) == (torch.float32, 4 * 256**2)
