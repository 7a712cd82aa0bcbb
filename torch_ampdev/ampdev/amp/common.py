"""What `torch.cuda.amp.common` has."""

from torch_ampdev.ampdev.devices import is_available


def amp_definitely_not_available() -> bool:
    return not is_available()
