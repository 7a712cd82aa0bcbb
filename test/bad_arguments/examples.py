"""Records good calls of the ops from the programs. A call is a dict of arguments, by name."""

import contextlib
import functools
from collections import defaultdict

import torch
from bad_arguments.programs import PROGRAMS, Values
from bad_arguments.worker import find_op
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_ampdev import _C

CALLS_FOR_AN_OP = 4


def ops_under_test():
    """The backward ops and ours."""
    rows = [row for row in _C.table_rows() if row.kind != "one thread"]
    ours = {op for row in rows for ops in row.ops.values() for op in ops}
    return [
        op
        for op in sorted(torch._C._dispatch_get_all_op_names())
        if op.startswith("ampdev_fp8::")
        or (op.startswith("aten::") and (op in ours or "_backward" in op))
    ]


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def on_cpu(tree):
    tree = tree_map_only(torch.memory_format, lambda _: None, tree)  # Pickle cannot hold one.
    return tree_map_only(torch.Tensor, lambda t: t.detach().to("cpu", copy=True), tree)


@functools.cache
def signature_of(op):
    """What an op shares with its in-place and `out` forms."""
    inputs = ((a.name, str(a.type)) for a in op._schema.arguments if not a.is_out)
    return op._schema.name.removesuffix("_"), *inputs


class Recorder(TorchDispatchMode):
    """A call also serves the op's in-place and `out` forms, whose `out` is like its result."""

    def __init__(self, names):
        super().__init__()
        self.calls, self.forms = defaultdict(dict), defaultdict(list)
        for name in names:
            self.forms[signature_of(find_op(name))].append(name)

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # That would import it, which takes seconds.

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        forms = [name for name in self.forms[signature_of(op)] if self.wants(name)]
        if not forms or any(tensor.is_nested for tensor in tensors_in(args)):
            return op(*args, **kwargs)
        call = {a.name: a.default_value for a in op._schema.arguments if not a.is_out}
        call |= dict(zip(call, args, strict=False)) | {k: v for k, v in kwargs.items() if k in call}
        call = on_cpu(call)
        result = op(*args, **kwargs)
        for name in forms:
            outs = [a.name for a in find_op(name)._schema.arguments if a.is_out]
            made = on_cpu(tensors_in(result)) if outs else []
            if len(made) >= len(outs):
                self.calls[name][self.program] = call | dict(zip(outs, made, strict=False))
        return result

    def wants(self, name):
        return self.program not in self.calls[name] and len(self.calls[name]) < CALLS_FOR_AN_OP


def run(program, values, level):
    with level():
        result = program(values)
    if level is not contextlib.nullcontext:
        result = program(values)
    outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
    upstream = [torch.rand_like(tensor) for tensor in outputs]
    with level():
        torch.autograd.backward(outputs, upstream)


def record(device, dtype):
    """A list of good calls for each op that the programs reach."""
    recorder = Recorder(ops_under_test())
    for recorder.program in PROGRAMS:
        # Below autograd a mode sees composite ops whole, and above it their parts.
        for level in (contextlib.nullcontext, torch._C._AutoDispatchBelowAutograd):
            # An op may lack the dtype, or be newer than this torch.
            # A test checks that none is left without any call.
            with contextlib.suppress(RuntimeError, AttributeError), recorder:
                run(recorder.program, Values(device, dtype), level)
    return {name: list(calls.values()) for name, calls in recorder.calls.items() if calls}


def guess(name, dtype):
    """A call of the right types, for an op that no program reaches."""

    def value_of(kind):
        if isinstance(kind, torch.OptionalType):
            return None
        if isinstance(kind, torch.ListType):
            return [value_of(kind.getElementType())] * 2
        values = {"Tensor": torch.ones(2, 3, 4, 5, dtype=dtype), "bool": True, "str": "sum"}
        return values.get(str(kind), 2)

    return {a.name: value_of(a.type) for a in find_op(name)._schema.arguments}
