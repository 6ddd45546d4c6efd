"""Scores aggregated over repeats and over targets."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from metbench.harness.evaluation.merging import KINDS, ROW
from metbench.harness.evaluation.metrics import COVERAGE_LEVELS
from metbench.harness.statistics import MIN_VALUE_COUNT, compute_spearman
from metbench.harness.tracking.schema import Trial

METHOD = list(KINDS)
"""The labels of a row of `leaderboard`."""
PAPER_REPEAT_FRACTION = 0.9
"""The UnitedMet authors count a metabolite that is well predicted in this fraction of repeats."""


def aggregate_repeats(fits: pd.DataFrame, scores: pd.DataFrame, rule: str) -> pd.DataFrame:
    """Build the table `metabolites`: medians over repeats.

    Parameters
    ----------
    fits, scores
        The tables of `score_fits`.
    rule
        A metabolite is well predicted if it is so in more than half of the repeats that scored it
        (`mean`), or in `PAPER_REPEAT_FRACTION` of them (`paper`).

    Returns
    -------
    One row per study, splitter, target, method and metabolite. In a target of one group,
    `well_predicted_within` is `well_predicted`.
    """
    # One integer key is several times faster to group by than five columns of text.
    codes, names = pd.factorize(scores["metabolite"], sort=True)
    rows = fits.groupby(ROW, sort=False).ngroup().loc[scores.index].to_numpy()
    keys = rows * len(names) + codes
    first = np.unique(keys, return_index=True)[1]
    table = scores[[*ROW, "metabolite"]].iloc[first].reset_index(drop=True)
    medians = scores.filter(regex="^(rho|rho_within|sd|error|metric:.*)$").groupby(keys).median()
    table[list(medians)] = medians.to_numpy()
    fractions = scores[["well_predicted", "well_predicted_within"]].groupby(keys).mean()
    fractions = fractions.fillna({"well_predicted_within": fractions["well_predicted"]})
    is_usual = fractions.to_numpy() >= PAPER_REPEAT_FRACTION
    table[list(fractions)] = is_usual if rule == "paper" else fractions.to_numpy() > 0.5
    table["well_predicted_paper"] = is_usual[:, 0]
    return table


def summarize_rows(
    fits: pd.DataFrame,
    scored_fits: pd.DataFrame,
    scores: pd.DataFrame,
    metabolites: pd.DataFrame,
    rule: str,
) -> pd.DataFrame:
    """Build the table `summary`.

    Parameters
    ----------
    fits
        The table of `merge_runs`, which includes the failed fits.
    scored_fits, scores
        The tables of `score_fits`.
    metabolites
        The table of `aggregate_repeats`.
    rule
        Which count is `well_predicted`: `well_predicted_mean` or `well_predicted_paper`.

    Returns
    -------
    One row per study, splitter, target and method. `candidates` is the denominator of that count.
    """
    by_fit = scores.groupby(level=0)
    per_fit = fits.assign(
        seconds=np.array([None if fit.error else fit.seconds for fit in fits["fit"]], float),
        peak_mb=[fit.peak_mb or 0 for fit in fits["fit"]],
        error=[fit.error or None for fit in fits["fit"]],
        metabolites_per_repeat=by_fit.size(),
        well_predicted=by_fit["well_predicted"].sum(),
        well_predicted_within=by_fit["well_predicted_within"].sum(min_count=1),
        **scored_fits.filter(like="sd_error_"),
    ).groupby(ROW, sort=False)
    averaged = ["seconds", "metabolites_per_repeat", "well_predicted", "well_predicted_within"]
    table = per_fit[[*averaged, "sd_error_metabolites", "sd_error_cells"]].mean()
    table["repeats"] = per_fit["well_predicted"].count()
    table["peak_mb"] = per_fit["peak_mb"].max()
    table["error"] = per_fit["error"].first().fillna("").astype(str)
    table["status"] = np.where(table["error"] == "", "ok", "failed")
    per_metabolite = metabolites.groupby(ROW, sort=False).agg(
        metabolites=("rho", "size"),
        well_predicted_paper=("well_predicted_paper", "sum"),
        within_count=("well_predicted_within", "sum"),
        **{f"{f}_{name}": (name, f) for f in ("median", "mean") for name in ("rho", "rho_within")},
        **{name: (name, "mean") for name in metabolites.filter(like="metric:")},
    )
    table = table.join(per_metabolite)
    table["well_predicted_mean"] = table["well_predicted"]
    table["candidates"] = table["metabolites" if rule == "paper" else "metabolites_per_repeat"]
    if rule == "paper":
        table["well_predicted"] = table["well_predicted_paper"]
        table["well_predicted_within"] = table["within_count"].where(
            table["mean_rho_within"].notna()
        )
    return table.fillna({"metabolites": 0}).astype({"metabolites": int}).reset_index()


def is_reproducible(
    well_predicted_count: pd.Series, cohort_count: pd.Series, min_cohort_count: int = 2
) -> pd.Series:
    """Flag the metabolites that are reproducibly well predicted.

    Parameters
    ----------
    well_predicted_count, cohort_count
        The number of cohorts in which each was well predicted, and in which it was scored.
    min_cohort_count
        The smallest `well_predicted_count` that qualifies.

    Returns
    -------
    True where it was well predicted in at least that many cohorts, and in more than half.
    """
    return (well_predicted_count >= min_cohort_count) & (well_predicted_count > cohort_count / 2)


def aggregate_targets(metabolites: pd.DataFrame) -> pd.DataFrame:
    """Build the table `reproducible`, from `metabolites` with a column `class`."""
    metabolites = metabolites.fillna({"rho_within": metabolites["rho"]})
    table = metabolites.groupby([*METHOD, "metabolite", "class"], sort=False, as_index=False).agg(
        cohorts=("rho", "size"),
        well_predicted_in=("well_predicted", "sum"),
        rho=("rho", "median"),
        well_predicted_within_in=("well_predicted_within", "sum"),
        rho_within=("rho_within", "median"),
    )
    return table.assign(reproducible=is_reproducible(table["well_predicted_in"], table["cohorts"]))


def aggregate_classes(metabolites: pd.DataFrame) -> pd.DataFrame:
    """Build the table `classes`, from `metabolites` with a `class`. Targets weigh equally."""
    annotated, keys = metabolites[metabolites["class"] != ""], [*METHOD, "class"]
    by_target = annotated.groupby([*keys, "target"], sort=False)[["rho", "well_predicted"]].mean()
    table = by_target.groupby(keys, sort=False).mean().rename(columns={"rho": "mean_rho"})
    table["metabolites"] = annotated.groupby(keys)["metabolite"].nunique()
    return table.reset_index()


def aggregate_coverage(fits: pd.DataFrame) -> pd.DataFrame:
    """Build the table `calibration`, from the `fits` of `score_fits`. Targets weigh equally."""
    fits = fits[fits["scale"].fillna("") != ""]
    table = fits[[*ROW, "scale", "coverage"]].assign(level=[COVERAGE_LEVELS] * len(fits))
    table = table.explode(["level", "coverage"]).astype({"level": float, "coverage": float})
    by_target = table.groupby([*ROW, "level"], sort=False)["coverage"].mean()
    means = by_target.groupby([*METHOD, "level"], sort=False).mean().reset_index()
    scales = fits.groupby(METHOD)["scale"].agg(lambda names: ", ".join(sorted(set(names))))
    return means.join(scales, on=METHOD)


def correlate_targets(metabolites: pd.DataFrame) -> pd.DataFrame:
    """Build the table `agreement`: whether the same metabolites have a high ρ in two targets."""
    rho = metabolites[[*ROW, "rho"]].assign(code=pd.factorize(metabolites["metabolite"])[0])
    rows, first, second = [], [], []
    values, codes, targets = (rho[name].to_numpy() for name in ("rho", "code", "target"))
    for labels, indices in sorted(rho.groupby(METHOD).indices.items(), key=lambda item: item[1][0]):
        names, columns = np.unique(targets[indices], return_inverse=True)
        by_target = np.full((len(names), codes.max() + 1), np.nan)
        by_target[columns, codes[indices]] = values[indices]
        for a, b in combinations(range(len(names)), 2):
            if (count := (~np.isnan(by_target[a] + by_target[b])).sum()) >= MIN_VALUE_COUNT:
                rows.append((*labels, names[a], names[b], count))
                first.append(by_target[a])
                second.append(by_target[b])
    table = pd.DataFrame(rows, columns=[*METHOD, "target_a", "target_b", "metabolites"])
    if rows:
        table["rho"] = compute_spearman(*(pd.DataFrame(np.transpose(x)) for x in (first, second)))
    return table


def compute_tuning_curve(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """Average each candidate's score over the inner splits.

    Parameters
    ----------
    trials
        The tuning trials of one fit.

    Returns
    -------
    For each candidate: `settings`, `score`, `rule`, `chosen` and, if a single setting is tuned,
    that `setting` and its `value`.
    """
    candidates: dict[str, list[Trial]] = {}
    for trial in trials:
        name = ", ".join(f"{key}={value}" for key, value in trial["settings"].items())
        candidates.setdefault(name, []).append(trial)
    curve = []
    for name, candidate_trials in candidates.items():
        settings = candidate_trials[0]["settings"]
        setting, value = next(iter(settings.items())) if len(settings) == 1 else ("", np.nan)
        score = float(np.mean([trial["score"] for trial in candidate_trials]))
        point = {"settings": name, "setting": setting, "value": value, "score": score}
        curve.append(
            point | {"rule": candidate_trials[0]["rule"], "chosen": candidate_trials[0]["chosen"]}
        )
    return curve
