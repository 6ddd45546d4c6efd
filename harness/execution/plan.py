"""The fits that a run asks for, each with its fingerprint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study
from metbench.harness.config import FitConfig
from metbench.harness.execution.fingerprint import (
    CodeHash,
    SplitHasher,
    hash_code,
    hash_study,
    hash_values,
)
from metbench.harness.execution.object_spec import ObjectSpec, to_json_value
from metbench.harness.execution.tuning import Tuner
from metbench.harness.splitters import Splitter
from metbench.harness.splitting.split import Split
from metbench.harness.tracking.provenance import get_version
from metbench.harness.tracking.schema import FitResult, Settings
from metbench.methods import Method


@dataclass(frozen=True, eq=False)
class MethodSpec:
    """A method as it takes part in a run, tuned or not."""

    name: str
    instance: Method
    settings: Settings
    tuner: Tuner | None
    code: CodeHash | None
    """None if its code cannot be hashed, so that its fits are never reused."""

    @property
    def is_deterministic(self) -> bool:
        """Whether its result is independent of the seed, on which inner splits depend.

        The claim is not inherited, since a subclass may add randomness.
        """
        attributes = {*getattr(self.instance, "__dict__", ()), *vars(type(self.instance))}
        is_claimed = "deterministic" in attributes and getattr(self.instance, "deterministic")  # noqa: B009
        return self.tuner is None and is_claimed is True


@dataclass(frozen=True, eq=False)
class FitSpec:
    """One method to fit on one split."""

    method: MethodSpec
    split: Split
    splitter: Splitter
    by_subject: bool
    key: tuple[str, str]
    """Equal for the fits of one run that give the same result."""
    record: FitResult
    """The result's labels and fingerprint. Running or reusing the fit completes it."""


def build_method_specs(methods: Mapping[str, object], config: FitConfig) -> list[MethodSpec]:
    """Validate the methods and their search spaces, and hash their code."""
    if not isinstance(methods, Mapping) or not methods:
        raise InputError(
            "methods: name at least one, as in methods=[ridge], or {'ridge': Ridge()} in Python."
        )
    tune = config.tune or {}
    for name in tune.keys() - methods.keys():
        raise InputError(f"tune.{name}: no such method is run. Choose from: {', '.join(methods)}.")
    specs = []
    for name, method in methods.items():
        spec = ObjectSpec.require(method, "predict", f"methods.{name}")
        settings, tuner, hashed = spec.to_settings(), None, [spec.instance]
        if space := tune.get(name):
            tuner = Tuner(name, spec, space, config.tuning, config.tuning_trials)
            settings |= dict.fromkeys(space, "tuned")
            settings |= {"tuning": config.tuning, "tune": to_json_value(space)}
            if config.tuning == "optuna":
                settings["tuning_trials"] = config.tuning_trials
            hashed = [*tuner.build_examples(), tuner]
        specs.append(MethodSpec(name, spec.instance, settings, tuner, hash_code(*hashed)))
    return specs


def plan_fits(
    study: Study,
    data_hash: str,
    study_settings: Settings,
    splits: Sequence[Split],
    splitters: Mapping[str, ObjectSpec],
    methods: Sequence[MethodSpec],
    by_subject: bool,
) -> list[FitSpec]:
    """Return a spec for each method on each of the `splits` of `study`."""
    hasher, hash_visible_study = SplitHasher(), cache(hash_study)
    annotations_hash = hash_values(study.annotations)
    splitter_settings = {name: splitter.to_settings() for name, splitter in splitters.items()}
    specs = []
    for split in splits:
        split_hash, settings = hasher.hash_split(split), splitter_settings[split.splitter]
        unseeded_hash = hasher.hash_split(split, with_seed=False)
        for method in methods:
            context: list[object] = [unseeded_hash if method.is_deterministic else split_hash]
            if method.tuner:  # It splits the visible data again, and depends on how.
                visible_hashes = [hash_visible_study(fold.view.study) for fold in split.folds]
                context += [settings, by_subject, visible_hashes]
            problem_hash, code = hash_values(*context, annotations_hash), method.code
            record = FitResult(
                study=study.name,
                study_settings=study_settings,
                data_hash=data_hash,
                splitter=split.splitter,
                splitter_settings=settings
                | {"by_subject": by_subject, "reference_fraction": split.reference_fraction},
                target=split.target,
                seed=split.seed,
                repeat=split.repeat,
                split_hash=split_hash,
                method=method.name,
                method_settings=method.settings,
                method_hash=code.value if code else None,
                fingerprint=hash_values(problem_hash, code.value) if code else None,
                deterministic=method.is_deterministic,
                version=get_version(),
            )
            splitter, key = splitters[split.splitter].instance, (method.name, problem_hash)
            specs.append(FitSpec(method, split, splitter, by_subject, key, record))
    return specs
