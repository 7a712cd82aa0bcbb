"""What torch's Python side must know of the device's attention. The kernels are in csrc."""

from torch_ampdev._import_hooks import when_imported
from torch_ampdev._native import device_type
from torch_ampdev.attention import backends, flex, overrideable


def install() -> None:
    backends.install()
    if device_type != "cuda":
        overrideable.register_batching_rule()
        when_imported("torch.utils.flop_counter", overrideable.register_flop_formulas)
        when_imported("torch.nn.attention.flex_attention", flex.admit_device)
        when_imported("torch._higher_order_ops.flex_attention", flex.register_autocast)
