import enum
from collections.abc import Callable

import torch

def initialize() -> None: ...

# csrc/python/runtime.cpp
def device_type() -> str: ...
def device_count() -> int: ...
def current_device() -> int: ...
def set_device(index: int, /) -> None: ...
def mark_in_use() -> None: ...
def is_in_use() -> bool: ...
def is_in_bad_fork() -> bool: ...
def drain_autograd_threads() -> None: ...
def default_generator(index: int, /) -> torch.Generator: ...
def elapsed_time(start: torch.Event, end: torch.Event, /) -> float: ...
def device_memory() -> int: ...
def memory_limit(index: int, /) -> int: ...
def set_memory_limit(index: int, limit: int, /) -> None: ...
def set_hazard_handler(handler: Callable[[str], None], /) -> None: ...
def warn_of_refusal(reason: str, /) -> None: ...

# csrc/python/attention.cpp
def objection_to_attention(
    backend: torch._C._SDPBackend, call: torch._C._SDPAParams, /
) -> str | None: ...

# csrc/python/bridge.cpp
class LaunchOperand:
    argument: str
    tensor: torch.Tensor
    is_read: bool
    is_written: bool

class Launch:
    op: str
    stream: torch.Stream
    operands: list[LaunchOperand]
    waits: bool

class Interceptor:
    def __init__(
        self, function: Callable[[Launch, Callable[[], list[torch.Tensor]]], object], /
    ) -> None: ...
    def stop(self) -> None: ...

class Reason(enum.Enum):
    structure = 0
    cuda_rule = 1
    cuda_only = 2
    speed = 3

class Row:
    kind: str
    reason: Reason
    ops: dict[str, list[str]]

class Selector:
    families: list[str]
    argument: str

def table_rows() -> list[Row]: ...
def effect_selectors() -> list[Selector]: ...
def placement_selectors() -> list[Selector]: ...
def set_speed_kernels(are_on: bool, /) -> None: ...

# csrc/python/models.cpp
class Model:
    name: str
    multiprocessors: int
    threads_per_multiprocessor: int
    major: int
    minor: int
    saturates: bool

def model_names() -> list[str]: ...
def find_model(name: str, source: str, /) -> Model: ...
def current_model() -> Model: ...
def set_current_model(model: Model, /) -> None: ...
def get_overflow_flag(index: int, /) -> bool: ...
def set_overflow_flag(index: int, /) -> None: ...
def take_overflow_flag(index: int, /) -> bool: ...
def clear_overflow_flags() -> None: ...

# csrc/python/cuda_mode.cpp
def limit_device_count(count: int) -> None: ...
def check_environment() -> None: ...
def cover_cuda_kernels(ops: list[str], /) -> None: ...
def resize_storage(storage: torch.UntypedStorage, size: int, /) -> None: ...

# csrc/python/kernels.cpp
class Isa(enum.Enum):
    generic = 0
    avx2 = 1
    avx512 = 2

def best_isa() -> Isa: ...
def active_isa() -> Isa: ...
def set_max_isa(isa: Isa, /) -> None: ...

# csrc/python/numerics.cpp
LOWEST_EXPONENT: int

class ValueRange:
    low: float
    high: float
    has_nan: bool
    has_positive_inf: bool
    has_negative_inf: bool

class Operand:
    name: str
    dtype: str
    range: ValueRange
    address: int

class NonFiniteEvent:
    op: str
    is_overflow: bool
    is_backward: bool
    site: int
    result: Operand
    inputs: list[Operand]

class Counts:
    values: float
    subnormal: float
    flushed: float
    exponents: list[float]

class Statistics:
    row: int
    is_gradient: bool
    dtype: str
    counts: Counts
    largest: float
    largest_input: float

class Recording:
    def __init__(self, listener: object, /) -> None: ...
    def stop(self) -> None: ...
    def set_loss_scale(self, scale: float, /) -> None: ...
    def expect_new_nan(self) -> None: ...
    def op_count(self) -> int: ...
    def statistics(self) -> list[Statistics]: ...
