"""One call of an op, by the names in its schema."""

import functools
from typing import Any, NamedTuple

import torch

from torch_ampdev._native import _C


class Operand(NamedTuple):
    argument: str
    tensor: torch.Tensor
    is_read: bool
    is_written: bool
    values: int


class Op:
    def __init__(self, name: str) -> None:
        self.name = name
        self.namespace, _, rest = name.partition("::")
        base, _, overload = rest.partition(".")
        self.packet = getattr(getattr(torch.ops, self.namespace), base)
        self.overload = getattr(self.packet, overload or "default")
        # "add" for add.Tensor, add_.Tensor and add.out alike.
        self.family = base if base.endswith("__") else base.removesuffix("_")
        schema = self.overload._schema
        self.parameters = schema.arguments
        self.names = [parameter.name for parameter in schema.arguments]
        self.outs = [parameter.name for parameter in schema.arguments if parameter.is_out]
        self.allocates = any(result.alias_info is None for result in schema.returns)
        self.result_count = len(schema.returns)
        self.is_pointwise = torch.Tag.pointwise in self.overload.tags


find_op = functools.cache(Op)


class Call:
    def __init__(self, launch: _C.PendingLaunch) -> None:
        self.launch = launch
        self.op = find_op(launch.op)
        self.operands = [Operand(*operand) for operand in launch.operands()]

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(self.op.names, self.launch.arguments(), strict=True))

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]
