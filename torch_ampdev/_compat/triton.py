"""The releases of Triton that work, and what differs between them."""

import triton

OLDEST, NEWEST = (3, 6), (3, 9)

_release = tuple(map(int, triton.__version__.split(".")[:2]))

# Before, a function that returned a constant gave a tensor.
RETURNS_CONSTANTS = _release >= (3, 7)


def check_release() -> None:
    """The interpreter builds on Triton's internals, so another release could give wrong results."""
    if not OLDEST <= _release <= NEWEST:
        oldest, newest = (".".join(map(str, release)) for release in (OLDEST, NEWEST))
        raise NotImplementedError(
            f"torch_ampdev's emulated GPU runs the kernels of Triton {oldest} to {newest}, and "
            f"this is Triton {triton.__version__}. Install one of those, or use the library's "
            "plain PyTorch path."
        )
