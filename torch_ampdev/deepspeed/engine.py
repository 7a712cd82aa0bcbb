"""DeepSpeed's engine, with FP8 layers and a low-bit optimizer."""

from collections.abc import Sequence
from typing import Any
from unittest import mock

import torch
from deepspeed.runtime import engine as stock
from deepspeed.runtime.fp16.loss_scaler import CreateLossScaler

from torch_ampdev import fp8
from torch_ampdev.deepspeed.checkpoints import FP8Checkpoints
from torch_ampdev.deepspeed.optimizer import FP8Optimizer
from torch_ampdev.deepspeed.zero import FP8ZeroOptimizer

Buckets = list[tuple[torch.dtype, list[Any]]]


def split_half_float_double_sparse(tensors: Sequence[Any]) -> tuple[Buckets, Buckets]:
    """DeepSpeed's sparse and dense buckets by dtype, with FP8 tensors in one more, as uint8."""
    fp8_tensors = [tensor for tensor in tensors if _is_fp8(tensor)]
    sparse, dense = stock.split_half_float_double_sparse([t for t in tensors if not _is_fp8(t)])
    return sparse, dense + ([(torch.uint8, fp8_tensors)] if fp8_tensors else [])


def _is_fp8(tensor: object) -> bool:
    return isinstance(tensor, fp8.ScalingTensor) and tensor.dtype == torch.uint8


class FP8Engine(FP8Checkpoints):
    # Autograd's number for the latest backward pass that `backward` did not start.
    _direct_backward: int | None = None

    def __init__(self, *args: Any, opt_level: str, **kwargs: Any) -> None:
        # The engine takes no attributes before its __init__.
        self.__dict__["opt_level"] = opt_level
        super().__init__(*args, **kwargs)
        self._support_torch_style_backward = self.zero_optimization()

    def _do_optimizer_sanity_check(self, basic_optimizer: Any) -> None:
        """Asks for none of DeepSpeed's wrappers."""

    def _configure_optimizer(self, client_optimizer: Any, model_parameters: Any) -> None:
        super()._configure_optimizer(client_optimizer, model_parameters)
        level = "O1" if self.opt_level == "O1" else "O2"
        _, optimizer = fp8.initialize(self.module, self.basic_optimizer, level)
        self.param_names = {parameter: name for name, parameter in self.module.named_parameters()}
        # These tables would keep the replaced weights alive.
        stock.debug_extract_module_and_param_names(self.module)
        scaler = CreateLossScaler(
            self.get_data_types()[0],
            self.loss_scale(),
            self.dynamic_loss_scale(),
            self.dynamic_loss_scale_args(),
        )
        arguments = (optimizer, scaler, self.gradient_clipping(), self.seq_data_parallel_group)
        self.optimizer = (
            FP8ZeroOptimizer(*arguments, fp8_weights=self.opt_level == "O3")
            if self.zero_optimization()
            else FP8Optimizer(*arguments)
        )
        self.optimizer.gradient_average = self.gradient_average

    def msamp_enabled(self) -> bool:
        return True

    def msamp_optlevel(self) -> str:
        return self.opt_level

    def backward(self, loss: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        scale = self.optimizer.cur_scale
        # A hook scales the gradients and leaves the loss that monitors and callers see as it is.
        with loss.register_hook(lambda gradient: gradient * scale):
            return super().backward(loss, *args, **kwargs)

    def scale(self, loss: torch.Tensor) -> torch.Tensor:
        scaled = super().scale(loss).float() * self.optimizer.cur_scale
        # The loss may have come from `engine.module`, which tells the engine of no backward.
        scaled.register_hook(lambda _: self._begin_direct_backward(is_scaled=True))
        return scaled

    def _backward_prologue(self) -> None:
        # The test is false in autograd.grad, which leaves no gradients to reduce.
        if not self._running_engine_backward and torch.autograd._is_checkpoint_valid():
            self._begin_direct_backward(is_scaled=False)
        elif self._direct_backward != torch._C._current_graph_task_id():
            super()._backward_prologue()

    def _begin_direct_backward(self, is_scaled: bool) -> None:
        """Do for a `loss.backward()` what `engine.backward(loss)` does before and after it."""
        task = torch._C._current_graph_task_id()
        if self._running_engine_backward or self._direct_backward == task:
            return
        if not is_scaled and self.optimizer.cur_scale != 1:
            raise RuntimeError(
                "Loss scaling is required, but backward() was called on a loss without the scale. "
                "Use engine.backward(loss) or engine.scale(loss).backward()."
            )
        self._direct_backward = task
        with mock.patch.object(self, "_support_torch_style_backward", True):
            super()._backward_prologue()
        torch.autograd.Variable._execution_engine.queue_callback(self._backward_epilogue)

    def allreduce_gradients(self, bucket_size: int | None = None) -> None:
        if self.zero_optimization_partition_gradients() or self.is_gradient_accumulation_boundary():
            self.optimizer.reduce_gradients()

    def _flush_coalesced_reduction_zero12(self, optimizer: FP8ZeroOptimizer) -> None:
        optimizer.reduce_gradients()

    def offload_states(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            'FP8 training cannot offload its states. Remove the call, or "msamp".'
        )

    def clip_fp32_gradients(self) -> None:
        """The optimizer clips."""
