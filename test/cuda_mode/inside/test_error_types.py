"""An error that has taken a GPU's type is still caught as the one that release 8385cc2 raised."""

import pickle

import pytest
import torch
import torch.nn.functional as F

ONCE_NOT_IMPLEMENTED = {
    "histc": lambda x: x.half().histc(),
    "floats times integers": lambda x: x @ x.long(),
    "integer attention": lambda x: F.scaled_dot_product_attention(*[x.long()] * 3),
    "integer convolution": lambda x: F.conv2d(x.long(), x.long()),
    "bytes into a convolution": lambda x: F.conv2d(x.byte(), x),
    "instance norm": lambda x: F.instance_norm(
        x.long(), weight=x[0, 0, 0].long(), bias=x[0, 0, 0].long()
    ),
}


def error_of_a_complex_sort():
    with pytest.raises(Exception, match=r"(?i)complex") as raised:
        torch.ones(2, dtype=torch.cfloat).sort()
    return raised.type


@pytest.mark.parametrize(
    ("call", "on_a_gpu", "earlier"),
    [
        *(
            pytest.param(call, RuntimeError, NotImplementedError, id=name)
            for name, call in ONCE_NOT_IMPLEMENTED.items()
        ),
        pytest.param(
            lambda x: x.cfloat().median(),
            RuntimeError,
            NotImplementedError,
            id="median",
            marks=pytest.mark.xfail(
                error_of_a_complex_sort() is TypeError,
                reason="This release's sort raises TypeError, which is not also the earlier type.",
                raises=TypeError,
            ),
        ),
        pytest.param(lambda x: x.narrow_copy(4, 0, 1), IndexError, RuntimeError, id="narrow_copy"),
    ],
)
def test_a_retyped_error_is_both(call, on_a_gpu, earlier):
    with pytest.raises(earlier) as raised:
        call(torch.ones(2, 2, 2, 2, device="cuda"))
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, on_a_gpu) and type(error).__name__ == on_a_gpu.__name__
