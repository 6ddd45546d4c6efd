"""The Python API: benchmarking, reporting, imputing, and developing a method."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metbench.datasets.schema.errors import InputError
    from metbench.harness.api.benchmark import benchmark
    from metbench.harness.api.impute import Imputation, impute
    from metbench.harness.api.report import export, import_results, report
    from metbench.harness.api.studies import get_split
    from metbench.harness.evaluation.metrics import score_prediction
    from metbench.harness.evaluation.results import Results

__all__ = [
    "Imputation",
    "InputError",
    "Results",
    "benchmark",
    "export",
    "get_split",
    "import_results",
    "impute",
    "report",
    "score_prediction",
]
_MODULES = {
    "datasets.schema.errors": ["InputError"],
    "harness.api.benchmark": ["benchmark"],
    "harness.api.impute": ["Imputation", "impute"],
    "harness.api.report": ["export", "import_results", "report"],
    "harness.api.studies": ["get_split"],
    "harness.evaluation.metrics": ["score_prediction"],
    "harness.evaluation.results": ["Results"],
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `metbench --help` and worker processes start quickly."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"metbench.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
