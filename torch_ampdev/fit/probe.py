"""Measures the process that it is in: what each allocation is for, and what the peak is made of."""

import collections
import linecache
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from torch_ampdev._compat.dynamo import never_compile
from torch_ampdev._native import _C
from torch_ampdev.fit.inputs import Inputs
from torch_ampdev.fit.measurement import KINDS, Kind, Measurement, Moment
from torch_ampdev.fit.peak import Block, Peak, largest_holders
from torch_ampdev.fit.sites import Site, site_of
from torch_ampdev.numerics import folding
from torch_ampdev.numerics.call_stack import caller_of_backward, read_callers
from torch_ampdev.numerics.findings import module_label
from torch_ampdev.numerics.module_names import ModuleNames
from torch_ampdev.numerics.numbering import Numbering
from torch_ampdev.numerics.traced_graphs import TracedGraphs

_NO_BACKWARD = -1
_LONGEST_LOG = 4096


class Probe:
    def __init__(self) -> None:
        self.steps = 0
        self._start_time = time.time()
        self._peaks = collections.defaultdict[int, Peak](Peak)
        self._names = ModuleNames(None)
        self._graphs = TracedGraphs()
        self._inputs = Inputs()
        self._optimizers = weakref.WeakSet[torch.optim.Optimizer]()
        self._sites = Numbering[Site]()
        self._unread = 0
        self._backward_pass = _NO_BACKWARD
        self._backward_line: tuple[str | None, int | None] = None, None
        # A garbage collection can run a finalizer that allocates.
        self._lock = threading.RLock()
        _C.allow_overdraft(True)
        _C.set_memory_log(self._locate)

    @property
    def has_allocated(self) -> bool:
        return bool(self._sites.keys)

    def note_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizers.add(optimizer)
        self._learn_kinds()

    def measurements(self, process: str, bounds: list[str], was_stopped: bool) -> list[Measurement]:
        with self._lock:
            self._learn_kinds()
            return [
                self._measurement(device, peak, process, bounds, was_stopped)
                for device, peak in sorted(self._peaks.items())
            ]

    @never_compile
    def _locate(self) -> int:
        """The allocator calls this before each allocation, and logs the number."""
        frame, backward_pass = sys._getframe().f_back, torch._C._current_graph_task_id()
        in_backward = backward_pass != _NO_BACKWARD
        with self._lock, torch._C.DisableTorchFunction():
            callers = read_callers(frame, self._names, self._graphs)
            if in_backward:
                self._follow_backward(backward_pass)
                if callers.file is None:
                    callers.file, callers.line = self._backward_line
            elif self._inputs.note_call(frame):
                self._learn_kinds()
            self._unread += 1
            if self._unread == _LONGEST_LOG:
                self._read_log()
            return self._sites.number(site_of(frame, callers, self.steps + 1, in_backward))

    def _follow_backward(self, backward_pass: int) -> None:
        if backward_pass <= self._backward_pass:
            return
        self._backward_pass = backward_pass
        # Reentrant checkpointing runs a pass inside a pass, and then several frames wait.
        if (frame := caller_of_backward()) is not None:
            callers = read_callers(frame, self._names, self._graphs)
            self._backward_line = callers.file, callers.line
            torch.autograd.Variable._execution_engine.queue_callback(self._learn_kinds)

    def _read_log(self) -> None:
        self._unread = 0
        for device, address, size, reserved, site, is_workspace, is_over in _C.take_memory_log():
            peak = self._peaks[device]
            if size < 0:
                peak.free(address, reserved)
                continue
            peak.allocate(address, size, reserved, self._sites.keys[site], is_workspace)
            if is_over and peak.out_of_memory_site is None:
                peak.out_of_memory_site = self._sites.keys[site]

    @never_compile
    def _learn_kinds(self) -> None:
        """Marks the blocks that are weights, gradients or an optimizer's state at this moment."""
        with self._lock, torch._C.DisableTorchFunction():
            self._read_log()
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    for weight in group["params"]:
                        self._mark_weight(weight, self._names.owner(weight))
                for weight, state in optimizer.state.items():
                    owner = self._names.owner(weight) if torch.is_tensor(weight) else None
                    self._mark(tree_leaves(state), "optimizer state", owner)
            for model in self._inputs.models():
                for module in model.modules():
                    for weight in (*module._parameters.values(), *module._buffers.values()):
                        self._mark_weight(weight, self._names.known(module))

    def _mark_weight(self, weight: torch.Tensor | None, module: str | None) -> None:
        self._mark([weight], "weights", module)
        if weight is not None and weight.is_leaf:
            self._mark([weight.grad], "gradients", module)

    def _mark(self, values: list[Any], kind: Kind, module: str | None) -> None:
        for tensor in _dense_parts(values):
            address = _C.ledger_address(tensor.untyped_storage())
            if address is not None and (
                block := self._peaks[tensor.device.index].live.get(address)
            ):
                block.kind = kind
                block.module = block.module if module is None else module

    def _measurement(
        self, device: int, peak: Peak, process: str, bounds: list[str], was_stopped: bool
    ) -> Measurement:
        assert peak.site is not None
        card, (total, context) = torch.cuda.get_device_properties(device), _C.memory_capacity()
        blocks, out_of_memory = peak.blocks(), peak.out_of_memory_site
        labels = folding.folded_labels({block.module for block in blocks}, self._names.classes)
        return Measurement(
            process=process,
            device=device,
            card=card.name,
            uuid=str(card.uuid),
            total=total,
            context=context,
            peak_allocated=peak.allocated,
            peak_reserved=peak.reserved,
            peak_at=self._moment(peak.site),
            out_of_memory_at=None if out_of_memory is None else self._moment(out_of_memory),
            kinds={kind: sum(b.size for b in blocks if b.kind == kind) for kind in KINDS},
            modules=largest_holders(blocks, lambda block: labels.get(block.module)),
            lines=largest_holders(blocks, _line_with_its_code),
            inputs=self._inputs.largest(),
            bounds=bounds,
            steps=self.steps,
            was_stopped=was_stopped,
            start_time=self._start_time,
            end_time=time.time(),
            timeline=peak.timeline,
        )

    def _moment(self, site: Site) -> Moment:
        name = site.module
        return Moment(
            step=site.step,
            phase=site.phase,
            module=None if name is None else module_label(name, self._names.classes.get(name)),
            line=site.file and f"{site.file}:{site.line}",
        )


def _line_with_its_code(block: Block) -> str | None:
    file, line = block.site.file, block.site.line
    return file and f"{file}:{line}  {linecache.getline(file, line or 0).strip()}".rstrip()


def _dense_parts(values: list[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if is_traceable_wrapper_subclass(value):  # Such as FSDP's shards.
            yield from _dense_parts(
                [getattr(value, name) for name in value.__tensor_flatten__()[0]]
            )
        elif torch.is_tensor(value) and value.is_sparse:
            yield from (value._indices(), value._values())
        elif torch.is_tensor(value) and value.layout == torch.strided and value.is_cuda:
            yield value
