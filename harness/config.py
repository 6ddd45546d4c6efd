"""The validated settings of the commands, with their defaults."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, Field, StrictBool

from metbench.datasets.schema.errors import InputError, format_validation_error
from metbench.harness.splitters import SPLITTERS
from metbench.methods.validation import Count, NonNegativeCount, PositiveNumber
from metbench.reports.renderers.filenames import to_safe_filename


def _to_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value


type _Fraction = Annotated[PositiveNumber, Field(le=1)]
type _Names = Annotated[list[str], BeforeValidator(_to_list)]


class StoreConfig(pydantic.BaseModel, frozen=True, extra="forbid"):
    """Where a command's results are stored and written.

    Attributes
    ----------
    name
        The MLflow experiment.
    tracking_uri
        The MLflow store. None is `$MLFLOW_TRACKING_URI`, else `sqlite:///mlflow.db`.
    out
        The output directory. None is `outputs/<name>`.
    figures
        Whether to draw the figures of the report.
    job
        The number of a job of a sweep, which writes to a subdirectory of that name.
    """

    name: str = "metbench"
    tracking_uri: str | None = None
    out: Path | None = None
    figures: StrictBool = True
    job: int | None = None

    @property
    def output_path(self) -> Path:
        """The directory that the command writes to."""
        directory = self.out or Path("outputs", to_safe_filename(self.name))
        return directory if self.job is None else directory / str(self.job)

    @classmethod
    def parse(cls, **values: Any) -> Self:
        """Validate `values`, and raise an `InputError` that names each invalid one."""
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            raise InputError(format_validation_error(error)) from error


class FitConfig(StoreConfig, frozen=True):
    """How methods are fitted: the settings that `benchmark` and `impute` share.

    Attributes
    ----------
    cohorts
        The cohorts to use. None is all.
    repeats
        The number of repeats, each with its own mask and method seed.
    seed
        The seed from which all others are derived.
    by_subject
        Whether a subject's samples stay on one side of a split. None is the study's default,
        else True.
    tune
        By method and setting, a list of values, or for Optuna a range such as
        `{"low": 1e-4, "high": 0.1, "log": True}`.
    tuning
        The rule that chooses among them.
    tuning_trials
        The number of settings that `tuning="optuna"` tries in each fit.
    refit
        Whether to fit again what the store already holds.
    workers
        The number of concurrent fits. None is the core count divided by `threads`.
    threads
        The number of threads in each fit.
    timeout
        The seconds after which a fit fails.
    """

    cohorts: _Names | None = None
    repeats: Count = 5
    seed: NonNegativeCount = 0
    by_subject: StrictBool | None = None
    tune: dict[str, dict[str, Any]] | None = None
    tuning: Literal["nested", "paper", "optuna"] = "nested"
    tuning_trials: Count = 20
    refit: StrictBool = False
    workers: Count | None = None
    threads: Count = 1
    timeout: PositiveNumber | None = None


class TableConfig(StoreConfig, frozen=True):
    """How the tables are computed: the settings that `benchmark` and `report` share.

    Attributes
    ----------
    metrics
        Further scores by name: functions of one metabolite's prediction and truth.
    baseline
        The method against which the main table tests every other.
    well_predicted
        `mean` counts well-predicted metabolites per repeat; `paper` counts those that are well
        predicted in at least 90% of the repeats.
    """

    metrics: dict[str, Callable[..., Any]] | None = None
    baseline: str | None = None
    well_predicted: Literal["mean", "paper"] = "mean"


class BenchmarkConfig(FitConfig, TableConfig, frozen=True):
    """The keyword arguments of `benchmark`, with those of `FitConfig` and `TableConfig`.

    Attributes
    ----------
    splitters
        The splitters by name.
    targets
        The cohorts that are predicted in turn. None is all.
    reference_studies
        Studies, names or paths whose cohorts join every reference and are never targets.
    reference_fraction
        The fraction of the reference's subjects to keep. A list gives a learning curve.
    downstream
        By name, analyses that score the biology of each prediction.
    debug
        Whether to fit in this process, raise the first exception and store nothing.
    run_name
        The name of the MLflow run. None is the names of the studies.
    study_settings
        By study name, the settings that distinguish it from other studies of that name.
    config
        What to log as the run's parameters, in place of these settings.
    """

    splitters: dict[str, Any] = dict(SPLITTERS)
    targets: _Names | None = None
    reference_studies: Annotated[list[Any], BeforeValidator(_to_list)] | None = None
    reference_fraction: Annotated[
        list[_Fraction], Field(min_length=1), BeforeValidator(_to_list)
    ] = [1.0]
    downstream: dict[str, Any] | None = None
    debug: StrictBool = False
    run_name: str | None = None
    study_settings: dict[str, dict[str, Any]] = {}
    config: dict[str, Any] | None = None


class ImputeConfig(FitConfig, frozen=True):
    """The keyword arguments of `impute`, with those of `FitConfig`.

    Attributes
    ----------
    target_units
        The units of a target that is a file: `counts`, `tpm` or `log`.
    samples
        A file with the target's annotations, such as `subject` and `group`.
    name
        The MLflow experiment.
    """

    target_units: str | None = None
    samples: Path | None = None
    name: str = "impute"


class ReportConfig(TableConfig, frozen=True):
    """The keyword arguments of `report`, with those of `TableConfig`.

    Attributes
    ----------
    run
        The ID of one run. None merges all runs of the experiment.
    source
        A directory that `export` wrote, to read in place of MLflow.
    methods
        The rows to show. None is all.
    labels
        New names for rows.
    chosen
        The swept rows to rank, such as `unitedmet(dimensions=60)`.
    """

    run: str | None = None
    source: Path | None = None
    methods: _Names | None = None
    labels: dict[str, str] | None = None
    chosen: _Names | None = None
