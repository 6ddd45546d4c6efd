"""Compilation of numerical kernels with numba."""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(signature: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit` as a decorator that caches on disk wherever numba can write.

    Parameters
    ----------
    signature
        Compiles at import for this signature; `None` compiles at the first call.
    **options
        Keyword arguments of `numba.njit`, such as `fastmath`.

    Returns
    -------
    A decorator. If neither the package nor the home directory is writable, the kernel is
    compiled in memory by each process.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(signature, cache=True, **options)(function)
        except RuntimeError as error:
            if "cannot cache function" not in str(error):
                raise
            return numba.njit(signature, **options)(function)

    return decorate
