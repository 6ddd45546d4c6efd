"""Choosing a method's settings from the visible data alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study
from metbench.harness.evaluation.metrics import compute_rank_errors, score_metabolites
from metbench.harness.execution.object_spec import ObjectSpec
from metbench.harness.splitters import FeatureFold, KFold, SampleMask, Splitter
from metbench.harness.splitting.masking import View, get_visible_cells
from metbench.harness.splitting.split import Split, make_splits
from metbench.harness.tracking.schema import Settings
from metbench.methods import Method

PAPER_FOLD_COUNT = 10
MIN_INNER_SPLIT_COUNT = 3
"""Random masks are repeated until there are this many inner splits."""


@dataclass(frozen=True, eq=False)
class Tuner:
    """The search space of one method, and the rule that chooses in it.

    Parameters
    ----------
    name
        The method's name.
    method
        The method with its untuned settings.
    space
        By setting, a list of values or, for Optuna, a mapping with `low`, `high` and `log`.
    rule
        `nested`, `paper` or `optuna`.
    optuna_trial_count
        The number of candidates that Optuna tries.
    """

    name: str
    method: ObjectSpec
    space: Mapping[str, Any]
    rule: str
    optuna_trial_count: int

    def __post_init__(self) -> None:
        for setting, values in self.space.items():
            self._validate_values(f"tune.{self.name}.{setting}", values)
        numbers = [value for values in self.space.values() for value in values]
        is_numeric = all(isinstance(value, int | float) for value in numbers)
        if self.rule == "paper" and not (len(self.space) == 1 and is_numeric):
            raise InputError(
                f"tune.{self.name}: tuning=paper finds the elbow along one numeric setting. "
                "Tune one, or use tuning=nested."
            )

    @property
    def candidate_count(self) -> int:
        """The number of settings that each fit tries."""
        return self.optuna_trial_count if self.rule == "optuna" else len(self._list_grid())

    def build_method(self, settings: Settings) -> Method:
        """Return the method with these `settings`."""
        try:
            return self.method.replace(settings).instance
        except Exception as error:
            raise InputError(
                f"tune.{self.name}: {settings} is refused with {error!r}. "
                f"Its settings are: {', '.join(self.method.arguments)}."
            ) from error

    def build_examples(self) -> list[Method]:
        """Return methods that have, among them, every listed value and the ends of each range."""
        columns = {
            setting: [values["low"], values["high"]] if isinstance(values, Mapping) else values
            for setting, values in self.space.items()
        }
        return [
            self.build_method({key: values[row % len(values)] for key, values in columns.items()})
            for row in range(max(map(len, columns.values())))
        ]

    def make_inner_splits(
        self, view: View, splitter: Splitter, seed: int, by_subject: bool
    ) -> list[Split]:
        """Split the visible data of `view` again. Its hidden cells are erased, and cannot leak."""
        study, target = view.study, view.target.name

        def split(splitters: Mapping[str, Splitter], repeats: int = 1) -> list[Split]:
            options: Any = {"seed": seed, "repeats": repeats, "by_subject": by_subject}
            splits = make_splits(study, splitters, **options)[0]
            if not splits and study.reference_cohorts:
                splits = make_splits(study, splitters, reference_targets=True, **options)[0]
            return splits

        if self.rule == "paper":
            folds = range(PAPER_FOLD_COUNT)
            splits = split({f"fold {i + 1}": FeatureFold(i, PAPER_FOLD_COUNT) for i in folds})
            remedy = "It needs two visible cohorts that share metabolites: use tuning=nested."
        else:
            if isinstance(splitter, KFold):  # One fold poses the same task as all of them.
                splitter = SampleMask(1 / splitter.folds, splitter.other_cohorts)
            measured = _list_measured_cohorts(study)
            is_sample_mask = isinstance(splitter, SampleMask)
            splits = (
                split({"inner": splitter}) if is_sample_mask or len(measured - {target}) > 1 else []
            )
            if len(splits) < 2:
                repeats = math.ceil(MIN_INNER_SPLIT_COUNT / max(len(measured), 1))
                splits = split({"inner": splitter if is_sample_mask else SampleMask()}, repeats)
            remedy = "Use more reference samples, or leave the method untuned."
        if not splits:
            raise InputError(
                f"tuning={self.rule}: what is visible when {target} is the target cannot be "
                f"split again. {remedy}"
            )
        return splits

    def score_trial(self, mean: pd.DataFrame, truth: pd.DataFrame) -> float:
        """Return the mean rank error under `tuning=paper`, and otherwise the mean ρ."""
        if self.rule == "paper":
            return float(compute_rank_errors(mean, truth).mean().mean())
        return float(score_metabolites(mean, truth)["rho"].mean())

    def search(self, evaluate: Callable[[Settings], float], seed: int) -> Settings:
        """Return the best settings, given the mean score of each candidate from `evaluate`."""
        if self.rule == "optuna":
            return self._search_with_optuna(evaluate, seed)
        grid = self._list_grid()
        scores = np.array([evaluate(settings) for settings in grid])
        if self.rule == "nested":
            return grid[int(scores.argmax())]
        return grid[_find_elbow([value for row in grid for value in row.values()], scores)]

    def _search_with_optuna(self, evaluate: Callable[[Settings], float], seed: int) -> Settings:
        import optuna

        def suggest(trial: optuna.Trial, setting: str, values: Any) -> Any:
            if not isinstance(values, Mapping):  # By index, since Optuna accepts only scalars.
                return values[trial.suggest_categorical(setting, range(len(values)))]
            is_integer = isinstance(values["low"], int) and isinstance(values["high"], int)
            return (trial.suggest_int if is_integer else trial.suggest_float)(setting, **values)

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        startup_count = min(10, max(self.optuna_trial_count // 3, 2))
        sampler = optuna.samplers.TPESampler(n_startup_trials=startup_count, seed=seed)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        candidates = []
        for _ in range(self.optuna_trial_count):
            trial = study.ask()
            candidates.append({key: suggest(trial, key, v) for key, v in self.space.items()})
            study.tell(trial, evaluate(candidates[-1]))
        return candidates[study.best_trial.number]

    def _list_grid(self) -> list[Settings]:
        lists = [
            sorted(values) if self.rule == "paper" else values for values in self.space.values()
        ]
        return [dict(zip(self.space, row, strict=True)) for row in product(*lists)]

    def _validate_values(self, key: str, values: Any) -> None:
        if not isinstance(values, Mapping):
            if isinstance(values, str) or not isinstance(values, Sequence) or not values:
                raise InputError(f"{key} must be a list, such as [10,30,100].")
            return
        if self.rule != "optuna":
            raise InputError(f"{key} is a range, which needs tuning=optuna. Or give a list.")
        low, high = values.get("low"), values.get("high")
        if not (
            values.keys() <= {"low", "high", "log", "step"}
            and isinstance(low, int | float)
            and isinstance(high, int | float)
            and low < high
            and isinstance(step := values.get("step", 1), int | float)
            and step > 0
            and not (values.get("log") and (low <= 0 or "step" in values))
        ):
            raise InputError(
                f"{key} must be a range such as {{low:1e-4,high:0.1,log:true}}, with low < high, "
                f"step > 0, and with log a low above 0 and no step; not {dict(values)}."
            )


def _list_measured_cohorts(study: Study) -> set[str]:
    return {name for name, cohort in study.cohorts.items() if get_visible_cells(cohort).size}


def _find_elbow(values: Sequence[float], errors: np.ndarray) -> int:
    """Return the index of the knee of the running minimum; without a knee, of the minimum."""
    from kneed import KneeLocator

    lowest = np.minimum.accumulate(errors)
    if len(values) < 3 or lowest[0] == lowest[-1]:
        return int(errors.argmin())
    knee = KneeLocator(values, lowest, curve="convex", direction="decreasing").knee
    return int(errors.argmin()) if knee is None else values.index(knee)
