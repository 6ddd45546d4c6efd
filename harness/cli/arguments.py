"""From Hydra's configuration to the arguments of the Python API."""

import inspect
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from hydra.utils import get_object, instantiate
from pydantic import ValidationError

from metbench.datasets.schema.errors import InputError, format_validation_error
from metbench.datasets.study import Study, load_study, resolve_source
from metbench.harness.config import StoreConfig
from metbench.harness.execution.object_spec import ObjectSpec
from metbench.harness.tracking.schema import Settings

type Config = dict[str, Any]

_STUDY_OPTIONS = {"simulated": "simulation", "camp": "camp"}
"""The key that holds the options of each study that has any."""


def build_options(config: Config, model: type[StoreConfig]) -> dict[str, Any]:
    """Return the keys of `config` that are fields of `model`, as the Python API takes them."""
    builders = {
        "name": lambda: str(config["name"]),
        "splitters": lambda: build_objects(config, "splitters"),
        "downstream": lambda: {
            k: s.instance for k, s in build_objects(config, "downstream").items()
        },
        "metrics": lambda: _build_metrics(config),
        "tune": lambda: _build_search_spaces(config),
        "workers": lambda: _count_workers(config),
    }
    options = {
        key: builders[key]() if key in builders else config[key]
        for key in model.model_fields.keys() & config.keys()
    }
    return options | {"job": get_job_number()}


def build_object(key: str, entry: Mapping[str, Any]) -> ObjectSpec:
    """Instantiate the `_target_` of `entry`, the configuration under `key`."""
    arguments = dict(entry)
    factory = _locate(key, arguments.pop("_target_"))
    try:
        return ObjectSpec.build(factory, instantiate(arguments, _convert_="all"))
    except Exception as error:
        raise InputError(f"{key}: {_describe_cause(error)}") from error


def build_objects(config: Config, group: str) -> dict[str, ObjectSpec]:
    """Instantiate every selected entry of a group such as `methods`."""
    entries = _get_selected(config, group).items()
    return {name: build_object(f"{group}.{name}", entry) for name, entry in entries}


def list_study_sources(config: Config) -> list[tuple[str | Path, Settings]]:
    """Return each study's built-in name or directory, with its options for `load_study`."""
    given = config["study"] if isinstance(config["study"], list) else [config["study"]]
    sources = [resolve_source(str(source)) for source in given]
    for name, key in _STUDY_OPTIONS.items():
        if name not in sources and _is_overridden(key):
            raise InputError(
                f"{key} has no effect on study={','.join(given)}. Drop it, or use study={name}."
            )
    return [
        (
            source,
            config.get(_STUDY_OPTIONS.get(source, "")) or {} if isinstance(source, str) else {},
        )
        for source in sources
    ]


def load_studies(config: Config) -> tuple[list[Study], dict[str, Settings]]:
    """Return the studies and, by name, what distinguishes each from others of its name."""
    studies, settings = [], {}
    normalization = {"metabolite_normalization": config.get("metabolite_normalization")}
    for source, options in list_study_sources(config):
        studies.append(load_study(source, **options, **normalization))
        if isinstance(source, Path):
            options = {"path": str(source.resolve())}
        else:
            options = {f"simulation.{k}": v for k, v in options.items() if source == "simulated"}
        settings[studies[-1].name] = options | normalization
    return studies, settings


def get_job_number() -> int | None:
    """Return the number of this job in a sweep; None outside a sweep."""
    hydra = HydraConfig.get()
    return hydra.job.num if hydra.mode == RunMode.MULTIRUN else None


def get_run_name() -> str | None:
    """In a sweep, return the job's number and overrides, which tell its MLflow run apart."""
    ignored = ("name=", "out=", "tracking_uri=", "workers=")
    overrides = [
        o.lstrip("+") for o in HydraConfig.get().overrides.task if not o.startswith(ignored)
    ]
    # The interface shows the start of a name, and the swept settings are mostly nested keys.
    overrides.sort(
        key=lambda override: "." not in override.partition("=")[0] or "_target_" in override
    )
    number = get_job_number()
    labels = (re.sub(r"^[^=]*\.|'", "", override) for override in overrides)
    return None if number is None else f"#{number} {' '.join(labels)}"


def _build_metrics(config: Config) -> dict[str, Any]:
    """A metric is a function, or a class whose instances are callable."""
    metrics = {}
    for name, entry in _get_selected(config, "metrics").items():
        target = _locate(f"metrics.{name}", entry["_target_"])
        if inspect.isclass(target):
            metrics[name] = build_object(f"metrics.{name}", entry).instance
        else:
            metrics[name] = partial(target, **{k: v for k, v in entry.items() if k != "_target_"})
    return metrics


def _build_search_spaces(config: Config) -> dict[str, Config]:
    def flatten(values: Config, prefix: str = "") -> Config:
        flat: Config = {}
        for key, value in values.items():
            is_nested = isinstance(value, dict) and not {"low", "high"} & value.keys()
            flat |= flatten(value, f"{prefix}{key}.") if is_nested else {f"{prefix}{key}": value}
        return flat

    tune = config["tune"] or {}
    if not isinstance(tune, dict) or not all(isinstance(values, dict) for values in tune.values()):
        raise InputError("tune needs a method and a setting: +tune.<method>.<setting>=[values].")
    methods = _get_selected(config, "methods")
    return {m: flatten(v) for m, v in tune.items() if m in methods or _is_overridden(f"tune.{m}")}


def _count_workers(config: Config) -> int | None:
    """The jobs of a sweep that share a machine share its cores."""
    if config["workers"] is not None or get_job_number() is None:
        return config["workers"]
    from joblib import cpu_count

    launcher, threads, core_count = HydraConfig.get().launcher, config["threads"], cpu_count()
    if "n_jobs" in launcher:
        core_count = core_count // launcher["n_jobs"] if launcher["n_jobs"] > 0 else 1
    elif "cpus_per_task" in launcher:
        core_count = launcher["cpus_per_task"] or 1
    return max(1, core_count // threads) if isinstance(threads, int) and threads > 0 else None


def _get_selected(config: Config, group: str) -> dict[str, Config]:
    """An experiment's settings for an entry that is not selected are ignored."""
    entries = config.get(group) or {}
    if not isinstance(entries, dict):
        raise InputError(f"{group}: add one with +{group}.<name>._target_=my_module.MyClass.")
    selected = {str(k): e for k, e in entries.items() if isinstance(e, dict) and "_target_" in e}
    for name in entries.keys() - selected.keys():
        if _is_overridden(f"{group}.{name}") or not isinstance(entries[name], dict):
            raise InputError(
                f"{group}.{name} has settings but no class. Select it in {group}=[...], or name "
                f"its class with +{group}.{name}._target_=my_module.MyClass."
            )
    return selected


def _is_overridden(key: str) -> bool:
    """Return whether the command line sets `key`, or a key under it."""
    overrides = HydraConfig.get().overrides.task
    return any(override.lstrip("+").startswith((f"{key}.", f"{key}=")) for override in overrides)


def _locate(key: str, target: str) -> Any:
    try:
        return get_object(target)
    except Exception as error:
        raise InputError(
            f"{key}._target_: cannot load {target} ({_describe_cause(error)}). Write it as "
            "module.Name, with the module in the working directory or installed."
        ) from error


def _describe_cause(error: BaseException) -> str:
    """Describe the innermost error, which Hydra wraps in its own."""
    while error.__cause__ is not None and not isinstance(error, ValueError):
        error = error.__cause__
    if isinstance(error, ValidationError):
        return format_validation_error(error)
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
