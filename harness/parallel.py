"""Loops that run on every core."""

import warnings
from collections.abc import Callable, Sequence
from typing import Literal

from sklearn.utils.parallel import Parallel, delayed  # These pass on scikit-learn's settings.
from threadpoolctl import threadpool_limits

from metbench.harness.progress import track_progress

type Backend = Literal["sequential", "threading", "loky"]


def map_parallel[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    description: str = "",
    backend: Backend = "threading",
) -> list[R]:
    """Return `function` of each of `items`, in order, with one BLAS thread for each call.

    Parameters
    ----------
    function, items
        The function, which must not depend on the order of its calls, and its arguments.
    description
        The label of the progress bar. Without one, no progress is shown.
    backend
        joblib's backend. Threads suit a function that releases the GIL. The processes of `loky`
        take seconds to start.
    """

    def call_with_blas_limit(item: T) -> R:
        with threadpool_limits(1):
            return function(item)

    call = delayed(call_with_blas_limit if backend == "loky" else function)
    # scikit-learn's threads race to restore the warning filters, so they are restored here too.
    with threadpool_limits(1), warnings.catch_warnings():
        results = Parallel(-1, backend, return_as="generator")(map(call, items))
        return list(track_progress(results, description, len(items)) if description else results)
