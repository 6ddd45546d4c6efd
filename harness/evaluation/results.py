"""Every result table, from the records of runs and the files of their fits."""

import html
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata

import pandas as pd

from metbench.datasets.schema.errors import InputError
from metbench.harness.evaluation import aggregation, details, ranking
from metbench.harness.evaluation.bootstrap import RECOMMENDED_REPEAT_COUNT
from metbench.harness.evaluation.comparisons import compare_methods
from metbench.harness.evaluation.merging import ROW, merge_runs
from metbench.harness.evaluation.metrics import Metric
from metbench.harness.evaluation.scoring import score_fits
from metbench.harness.splitting.split import Skip
from metbench.harness.tracking.schema import FitArchive, Run, StudyRecord

_COUNTS = "well_predicted_mean well_predicted_paper"
_TARGET = "study splitter target"
_TESTS = "metabolites wilcoxon_p wilcoxon_q difference low high sample_p sample_q winner"
_COLUMNS = {
    "main_table": "method study splitter mean_rho low high well_predicted rank mean_rank best "
    "behind_best tested baseline versus_baseline baseline_difference baseline_p baseline_q "
    f"{_COUNTS} metabolites targets target_names repeats settings_tried swept complete control",
    "ranking": "method splitter mean_rank win_rate studies mean_rho group_end",
    "win_rates": "splitter method_a method_b studies win_rate difference sample_p sample_q",
    "leaderboard": "study splitter method mean_rho low high well_predicted behind_best median_rho "
    "metabolites mean_rho_within well_predicted_within best targets complete seconds peak_mb "
    f"swept control rank tested repeats settings_tried {_COUNTS}",
    "summary": f"{_TARGET} method metabolites median_rho well_predicted seconds status mean_rho "
    "median_rho_within mean_rho_within well_predicted_within sd_error_metabolites sd_error_cells "
    f"repeats metabolites_per_repeat peak_mb error {_COUNTS}",
    "scores": f"{_TARGET} seed repeat method metabolite samples rho p q well_predicted rho_within "
    "well_predicted_within sd error",
    "comparisons": f"{_TARGET} method_a method_b {_TESTS}",
    "overall": f"study splitter method_a method_b {_TESTS}",
    "metabolites": f"{_TARGET} method metabolite rho rho_within well_predicted sd error "
    "well_predicted_within",
    "reproducible": "study splitter method metabolite class cohorts well_predicted_in rho "
    "reproducible rho_within well_predicted_within_in",
    "classes": "study splitter method class metabolites mean_rho well_predicted",
    "calibration": "study splitter method level coverage scale",
    "importance": "study splitter method metabolite rank predictor importance frequency rho",
    "agreement": "study splitter method target_a target_b metabolites rho",
    "examples": f"{_TARGET} method metabolite rho sample group true_rank predicted_rank sd",
    "sweeps": "study splitter method setting value mean_rho low high",
    "tuning": f"{_TARGET} seed repeat method rule settings setting value score chosen",
    "downstream": f"{_TARGET} seed repeat method analysis measure value",
    "studies": "study citation terms",
}
TABLE_NAMES = tuple(_COLUMNS)
_METRIC_TABLES = ("leaderboard", "summary", "scores", "metabolites")


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """The result tables, each as in the CSV file of its name.

    Attributes
    ----------
    main_table, leaderboard
        One row per study, splitter and method, with the targets weighted equally. The first has
        the mean ranks and the tests against the baseline; the second, the other scores and costs.
    ranking, win_rates
        One row per method, and per ordered pair of methods, over all studies.
    summary
        One row per study, splitter, target and method.
    scores, metabolites, reproducible
        One row per metabolite: in each fit, over repeats, and over targets.
    comparisons, overall
        One row per pair of methods: on each target, and over targets.
    classes
        Mean ρ by metabolite class.
    calibration
        The coverage of the intervals of methods that predict `sd`.
    importance
        The top predictors of each metabolite, for methods that report them.
    agreement
        The correlation of the metabolites' ρ between two targets.
    examples
        Predicted and true ranks of the best metabolites.
    sweeps, tuning
        Scores against settings: on the truth, and on the inner splits of tuning.
    downstream
        The agreement between analyses of predicted and of measured metabolites.
    studies
        The citation and terms of use of each study, reference studies included.
    fits
        One row per fit, with its labels and its `FitResult` in `fit`. It has no CSV file.
    notes
        What a reader of the tables must be told.
    runs
        The runs that were merged, newest first.
    baseline, well_predicted
        The label of the baseline, if there is one, and the rule for the count `well_predicted`.
    """

    main_table: pd.DataFrame
    ranking: pd.DataFrame
    win_rates: pd.DataFrame
    leaderboard: pd.DataFrame
    summary: pd.DataFrame
    scores: pd.DataFrame
    comparisons: pd.DataFrame
    overall: pd.DataFrame
    metabolites: pd.DataFrame
    reproducible: pd.DataFrame
    classes: pd.DataFrame
    calibration: pd.DataFrame
    importance: pd.DataFrame
    agreement: pd.DataFrame
    examples: pd.DataFrame
    sweeps: pd.DataFrame
    tuning: pd.DataFrame
    downstream: pd.DataFrame
    studies: pd.DataFrame
    fits: pd.DataFrame
    notes: list[str]
    runs: list[Run]
    baseline: str | None
    well_predicted: str

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables that have a CSV file, by name."""
        return {name: getattr(self, name) for name in _COLUMNS}

    @property
    def failed(self) -> pd.DataFrame:
        """The rows of `summary` with a fit that failed."""
        return self.summary[self.summary["status"] == "failed"]

    @property
    def citations(self) -> list[str]:
        """One line for each of `studies` that has a citation or terms."""
        lines = (
            " ".join(filter(None, row)) for row in self.studies[["citation", "terms"]].to_numpy()
        )
        return [
            f"{name}: {line}"
            for name, line in zip(self.studies["study"], lines, strict=True)
            if line
        ]

    def __repr__(self) -> str:
        return repr(self.leaderboard.iloc[:, :8])

    def _repr_html_(self) -> str:
        columns = [
            "mean_rho",
            "low",
            "high",
            "well_predicted",
            "metabolites",
            "rank",
            "behind_best",
        ]
        table = self.leaderboard.set_index(aggregation.METHOD)[[*columns, "tested"]].round(3)
        failures = [
            f"{row.method} failed under {row.splitter} on {row.target}: {row.error}"
            for row in self.failed.itertuples()
        ]
        lines = [*failures, *self.notes, *self.citations, f"Tables: {', '.join(TABLE_NAMES)}."]
        items = "".join(f"<li>{html.escape(line)}</li>" for line in lines)
        body = table.to_html(border=0, na_rep="", float_format="{:g}".format)
        return f"<div>{body}<ul>{items}</ul></div>"


def compute_results(
    runs: Sequence[Run],
    archive: FitArchive,
    *,
    metrics: Mapping[str, Metric] | None = None,
    methods: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    baseline: str | None = None,
    chosen: Sequence[str] | None = None,
    well_predicted: str = "mean",
) -> Results:
    """Merge runs, score their fits, and compare the methods.

    Parameters
    ----------
    runs
        The runs, newest first.
    archive
        The source of their fits' files.
    metrics
        A user's metrics by name, in addition to those that are stored with the fits.
    methods
        The names or labels of the methods to keep; by default, all.
    labels
        New labels by the name or label of a method.
    baseline
        The name or label of the method that `main_table` tests the others against.
    chosen
        The labels of the swept rows to rank, at most one for each method.
    well_predicted
        `mean` counts the well-predicted metabolites in each repeat and averages the counts. `paper`
        counts those that are well predicted in at least 90% of repeats.

    Returns
    -------
    Results
        The tables and their notes.
    """
    if well_predicted not in ("mean", "paper"):
        raise InputError(f"well_predicted must be mean or paper, not {well_predicted!r}.")
    fits, notes = merge_runs(runs, archive, methods, labels, chosen, baseline)
    records = _select_study_records(fits, runs)
    scored, scores = score_fits(fits, archive, metrics or {})
    metabolites = aggregation.aggregate_repeats(scored, scores, well_predicted)
    metabolites["class"] = _look_up_classes(metabolites, fits, records)
    reproducible = aggregation.aggregate_targets(metabolites)
    summary = aggregation.summarize_rows(fits, scored, scores, metabolites, well_predicted)
    estimates, comparisons, overall = compare_methods(scored, scores)
    leaderboard = ranking.build_leaderboard(fits, summary, estimates, overall)
    study_ranking, win_rates = ranking.rank_over_studies(leaderboard, overall)
    within = scores["well_predicted_within"]
    tables = {
        "main_table": ranking.build_main_table(leaderboard, overall),
        "ranking": study_ranking,
        "win_rates": win_rates,
        "leaderboard": leaderboard,
        "summary": summary,
        "scores": scores.assign(well_predicted_within=within.astype(bool).where(within.notna())),
        "comparisons": comparisons,
        "overall": overall,
        "metabolites": metabolites,
        "reproducible": reproducible,
        "classes": aggregation.aggregate_classes(metabolites),
        "calibration": aggregation.aggregate_coverage(scored),
        "importance": details.build_importance(scored, scores).merge(reproducible, "left"),
        "agreement": aggregation.correlate_targets(metabolites),
        "examples": details.build_examples(scored, scores, leaderboard),
        "sweeps": ranking.build_sweeps(leaderboard),
        "tuning": details.build_tuning(scored),
        "downstream": details.build_downstream(scored),
        "studies": pd.DataFrame(
            {"study": name, "citation": r.citation, "terms": r.terms} for name, r in records.items()
        ),
    }
    notes += [f"{name}: {note}" for name, record in records.items() for note in record.notes]
    notes += [*_describe_skipped(fits, runs), *_describe_repeats(fits), *_describe_versions(fits)]
    return Results(
        **{name: _select_columns(name, table) for name, table in tables.items()},
        fits=fits[[*ROW, "seed", "repeat", "fit"]],
        notes=list(dict.fromkeys(notes)),
        runs=list(runs),
        baseline=next(iter(fits.loc[fits["baseline"], "method"]), None),
        well_predicted=well_predicted,
    )


def _select_study_records(fits: pd.DataFrame, runs: Sequence[Run]) -> dict[str, StudyRecord]:
    """Return the newest record of each study that was used: as a target, or else as a reference."""
    used = {
        name
        for fit in fits["fit"]
        for name in (fit.study, *fit.study_settings.get("reference_studies", ()))
    }
    records = {name: record for run in runs[::-1] for name, record in run.studies.items()}
    for run in runs[::-1]:
        records |= {fit.study: run.studies[fit.study] for fit in run.fits}
    return {name: record for name, record in sorted(records.items()) if name in used}


def _look_up_classes(
    metabolites: pd.DataFrame, fits: pd.DataFrame, records: Mapping[str, StudyRecord]
) -> pd.Series:
    classes = pd.Series("", metabolites.index)
    for label, fit in fits.drop_duplicates("study")[["study", "fit"]].to_numpy():
        names = metabolites.loc[metabolites["study"] == label, "metabolite"]
        classes.update(names.map(pd.Series(records[fit.study].classes, dtype=str)))
    return classes


def _select_columns(name: str, table: pd.DataFrame) -> pd.DataFrame:
    metrics = [c for c in table if name in _METRIC_TABLES and c.startswith("metric:")]
    return table.reindex(columns=[*_COLUMNS[name].split(), *metrics]).reset_index(drop=True)


def _describe_skipped(fits: pd.DataFrame, runs: Sequence[Run]) -> Iterator[str]:
    fitted = {(fit.study, fit.splitter, fit.target) for fit in fits["fit"]}
    targets = defaultdict(set)
    for study, record in (item for run in runs for item in run.studies.items()):
        for skip in (Skip(**skip) for skip in record.skipped):
            if (study, skip.splitter, skip.target) not in fitted:
                targets[study, skip.splitter, skip.reason].add(skip.target)
    for (study, splitter, reason), names in sorted(targets.items()):
        yield str(Skip(splitter, f"{', '.join(sorted(names))} of {study}", reason))


def _describe_repeats(fits: pd.DataFrame) -> Iterator[str]:
    stochastic = fits.loc[[not (fit.deterministic or fit.error) for fit in fits["fit"]]]
    counts, remedy = stochastic.groupby(ROW).size(), f"Set repeats={RECOMMENDED_REPEAT_COUNT}."
    if len(names := counts[counts == 1].index.unique("method")):
        yield (
            f"With one repeat, the seed noise of {', '.join(sorted(names))} is unmeasured: their "
            f"comparisons are not tested, and their intervals cover only the subjects. {remedy}"
        )
    if len(few := counts[counts.between(2, RECOMMENDED_REPEAT_COUNT - 1)]):
        yield (
            f"With {few.min()} repeats, seed noise is measured only roughly, so the intervals are "
            f"wide and only large differences are significant. {remedy}"
        )
    target = _TARGET.split()
    method_counts = fits.groupby([*target, "seed", "repeat"])["method"].transform("nunique")
    if (method_counts < fits.groupby(target)["method"].transform("nunique")).any():
        yield (
            "The methods were not all run on the same seeds and repeats. Each comparison uses only "
            "the splits that both solved."
        )


def _describe_versions(fits: pd.DataFrame) -> Iterator[str]:
    current, methods = metadata.version("metbench"), defaultdict(set)
    for method, fit in zip(fits["method"], fits["fit"], strict=True):
        if fit.version and fit.version != current:
            methods[fit.version].add(method)
    for version, names in sorted(methods.items()):
        yield (
            f"Fits of {', '.join(sorted(names))} were made by metbench {version}, and this is "
            f"{current}. Run them again with refit=true to make them with this version."
        )
