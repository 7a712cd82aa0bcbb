"""`torch.cuda`'s graphs, and what Inductor's trees of them ask of the allocator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from torch_ampdev import ampdev
from torch_ampdev._compat.patching import provide, replace, returning
from torch_ampdev._native import _C
from torch_ampdev.ampdev.pools import raw_blocks


def install() -> None:
    replace(
        torch.cuda,
        torch.cuda.graphs,
        CUDAGraph=ampdev.CUDAGraph,
        graph_pool_handle=ampdev.graph_pool_handle,
    )
    replace(
        torch._C, torch.cuda.graphs, _cuda_isCurrentStreamCapturing=_C.is_current_stream_capturing
    )
    provide(
        torch._C,
        _cuda_CUDAAllocator_AllocatorState=_PoolState,
        _cuda_getCheckpointState=_save_pool,
        _cuda_setCheckpointPoolState=_restore_pool,
        # It is Inductor's check of its own kernels, and would compare ledger and host addresses.
        _cuda_checkPoolLiveAllocations=returning(True),
        # cuDNN's search, which would empty the cache, does not run here.
        _cuda_get_conv_benchmark_empty_cache=returning(False),
        _cudnn_set_conv_benchmark_empty_cache=returning(None),
        _has_Standard_Deleter=_C.owns_memory,
        _free_And_Remove_DeleterFn=lambda storage: _C.set_owns_memory(storage, False),
        _set_storage_access_error_msg=_C.forbid_tensor_access,
        _set_storage_data_ptr_access_error_msg=_C.forbid_storage_access,
        _construct_CUDA_Tensor_From_Storage_And_Metadata=_tensor_on,
        _tensors_data_ptrs_at_indices_equal=_are_at_addresses,
    )


class _PoolState(NamedTuple):
    pool: tuple[int, int]
    blocks: list[_C.GraphBlock]


def _save_pool(device: int, pool: tuple[int, int]) -> _PoolState:
    return _PoolState(pool, _C.blocks_in_graph_pool(device, pool))


def _restore_pool(device: int, state: _PoolState, stale: list[int], live: list[int]) -> None:
    """Allocate what a capture had left allocated, since a replay does not tell the allocator."""
    for storage in stale:
        _C.set_owns_memory(storage, False)
    for block in _C.blocks_in_graph_pool(device, state.pool):
        block.release()
    for block in state.blocks:
        _C.restore_in_graph_pool(device, block)
    owned = {_C.set_owns_memory(storage, True) for storage in live}
    # The trees delete the others by address.
    raw_blocks.update({b.data: b.release for b in state.blocks if b.data not in owned})


def _tensor_on(layout: dict[str, Any], storage: torch.UntypedStorage) -> torch.Tensor:
    tensor = torch.empty(0, dtype=layout["dtype"], device=storage.device)
    return tensor.set_(storage, layout["storage_offset"], layout["size"], layout["stride"])


def _are_at_addresses(
    tensors: Sequence[Any], addresses: Sequence[int | None], indices: Sequence[int]
) -> bool:
    return all(tensors[index].data_ptr() == addresses[index] for index in indices)
