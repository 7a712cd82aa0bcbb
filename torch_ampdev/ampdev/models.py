"""The card that the device imitates, and its properties."""

import contextlib
import dataclasses
from collections.abc import Iterator
from uuid import NAMESPACE_OID, UUID, uuid5

from torch_ampdev._native import _C
from torch_ampdev.ampdev._utils import DeviceLike, existing_index

_KIB = 1024

# What only the properties report. The driver's table has what kernels depend on. The H100's are
# recorded, and the others are NVIDIA's published figures.
_FIGURES = {
    # The clock and the memory's in MHz, the memory bus in bits, and the L2 cache in KiB.
    "h100": (1980, 2619, 5120, 51200),
    "h200": (1980, 3201, 6144, 61440),
    "b200": (1965, 3996, 8192, 129536),
    "a100": (1410, 1593, 5120, 40960),
    "a100-40gb": (1410, 1215, 5120, 40960),
    "l40s": (2520, 9001, 384, 98304),
    "l4": (2040, 6251, 192, 49152),
    "a10": (1695, 6251, 384, 6144),
    "rtx4090": (2520, 10501, 384, 73728),
    "rtx3090": (1695, 9751, 384, 6144),
    "t4": (1590, 5001, 256, 4096),
    "v100": (1530, 877, 4096, 6144),
    "gtx1080ti": (1582, 5505, 352, 2816),
}
# CUDA has no figures for these, so they borrow from the card whose geometry they have.
_FIGURES.update(dict.fromkeys(("ascend910a", "ascend910b"), _FIGURES["h100"]))

# By compute capability, in KiB: a multiprocessor's, and the most that a block can ask for.
_SHARED_MEMORY = {
    (6, 1): (96, 48),
    (7, 0): (96, 96),
    (7, 5): (64, 64),
    (8, 0): (164, 163),
    (8, 6): (100, 99),
    (8, 9): (100, 99),
    (9, 0): (228, 227),
    (10, 0): (228, 227),
}


@dataclasses.dataclass(frozen=True)
class DeviceProperties:
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    warp_size: int = 32
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 49152
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    shared_memory_per_multiprocessor: int = 0
    shared_memory_per_block_optin: int = 0
    L2_cache_size: int = 0
    clock_rate: int = 0  # In kHz, as is the memory's.
    memory_clock_rate: int = 0
    memory_bus_width: int = 0
    pci_bus_id: int = 0
    pci_device_id: int = 0
    pci_domain_id: int = 0

    @property
    def uuid(self) -> UUID:
        return card_uuid(self.pci_bus_id)

    @property
    def gcnArchName(self) -> str:
        """An AMD card's architecture. For any other, torch repeats the name."""
        return self.name

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(name={self.name!r}, major={self.major}, minor={self.minor}, "
            f"total_memory={self.total_memory >> 20}MB, "
            f"multi_processor_count={self.multi_processor_count}, uuid={self.uuid}, "
            f"pci_bus_id={self.pci_bus_id}, pci_device_id={self.pci_device_id}, "
            f"pci_domain_id={self.pci_domain_id}, L2_cache_size={self.L2_cache_size >> 20}MB)"
        )


def card_uuid(card: int) -> UUID:
    """The same in every process, so that ranks can tell whether they share a card."""
    return uuid5(NAMESPACE_OID, f"torch_ampdev.{card}")


@contextlib.contextmanager
def use_model(name: str) -> Iterator[None]:
    """Imitate another card for a block. The model holds for every thread of the process.

    The name is the short one, such as "t4", or the real card's, such as "Tesla T4".
    """
    if not isinstance(name, str):
        raise TypeError(f"A model's name is a string, such as 'a100', but got: {name!r}")
    previous = _C.current_model()
    _C.set_current_model(_C.find_model(name, "The name given to use_model"))
    try:
        yield
    finally:
        _C.set_current_model(previous)


def get_overflow_flag(device: DeviceLike = None) -> bool:
    """Whether a saturating model has clamped a value on the device since the flag was cleared."""
    return _C.get_overflow_flag(existing_index(device))


def clear_overflow_flag(device: DeviceLike = None) -> None:
    _C.take_overflow_flag(existing_index(device))


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    model = _C.current_model()
    clock, memory_clock, bus_width, cache = _FIGURES[model.name]
    shared_memory, shared_memory_of_a_block = _SHARED_MEMORY[model.major, model.minor]
    return DeviceProperties(
        name=model.name,
        major=model.major,
        minor=model.minor,
        total_memory=_C.memory_capacity()[0],
        multi_processor_count=model.multiprocessors,
        max_threads_per_multi_processor=model.threads_per_multiprocessor,
        shared_memory_per_multiprocessor=shared_memory * _KIB,
        shared_memory_per_block_optin=shared_memory_of_a_block * _KIB,
        L2_cache_size=cache * _KIB,
        clock_rate=clock * 1000,
        memory_clock_rate=memory_clock * 1000,
        memory_bus_width=bus_width,
        pci_bus_id=existing_index(device),
    )


def get_device_name(device: DeviceLike = None) -> str:
    """The current model's short name, such as "h100". `torch.cuda` gives the real card's."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    properties = get_device_properties(device)
    return properties.major, properties.minor


def get_arch_list() -> list[str]:
    """The capabilities of the models, all of which the kernels serve."""
    cards = (_C.find_model(name, "") for name in _C.model_names())
    return [f"sm_{number}" for number in sorted({card.major * 10 + card.minor for card in cards})]


def is_bf16_supported(including_emulation: bool = False) -> bool:
    """Whether the model has bf16 hardware: capability 8.0 and up.

    Older cards emulate bf16, so `including_emulation=True` is true of every model.
    """
    return including_emulation or _C.current_model().major >= 8


def is_tf32_supported() -> bool:
    """Whether the model's capability has TF32. Only CUDA mode uses it, on NVIDIA's cards."""
    return _C.current_model().major >= 8
