"""The sync debug mode, which flags the ops for which a GPU's host would wait."""

from torch_ampdev._native import _C

_MODES = ("default", "warn", "error")


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """At each such op, do nothing ("default" or 0), warn ("warn", 1) or raise ("error", 2)."""
    if isinstance(debug_mode, str):
        if debug_mode not in _MODES:
            raise RuntimeError(
                "invalid value of debug_mode, expected one of `default`, `warn`, `error`"
            )
        debug_mode = _MODES.index(debug_mode)
    if not isinstance(debug_mode, int) or debug_mode not in range(len(_MODES)):
        raise RuntimeError("invalid value of debug_mode, expected one of 0,1,2")
    _C.set_sync_debug_mode(debug_mode)


def get_sync_debug_mode() -> int:
    return _C.sync_debug_mode()
