import numpy as np
import pytest
import sklearn
from threadpoolctl import threadpool_info

from metbench.harness.parallel import map_parallel


@pytest.mark.parametrize("backend", ["sequential", "threading", "loky"])
def test_map_parallel_keeps_order_and_settings_on_one_blas_thread(backend):
    def describe_call(item):
        threads = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        return np.square(item), sklearn.get_config()["assume_finite"], threads

    with sklearn.config_context(assume_finite=True):
        results = map_parallel(describe_call, range(20), "Squaring", backend)
    assert results == [(item**2, True, {1}) for item in range(20)]
