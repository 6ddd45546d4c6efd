"""The contrasts of `association`: between groups, by mutation status, and against survival."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.base import Tables, stack_tables
from metbench.harness.downstream.inputs.scaling import to_normal_scores
from metbench.harness.downstream.statistics import group_tests, time_to_event
from metbench.harness.progress import track_progress
from metbench.harness.statistics import compute_q_values

PLOTTED_COUNT = 3  # The metabolites with the smallest p in a contrast get a plot each.
MAX_GROUP_COUNT = 12  # A column with more is most likely a measurement, such as age.
MIN_EVENT_COUNT = 3


@dataclass(frozen=True, eq=False)
class Contrast:
    """The result of one comparison.

    Parameters
    ----------
    name
        What is compared.
    kind
        `two groups`, `several groups`, `pairwise`, `mutation` or `survival`.
    samples, test
        Descriptions of the samples and of the test.
    results
        `effect`, `p` and `q` by metabolite. Empty if the contrast could not be tested.
    details
        Its rows of the other result tables, by table name.
    """

    name: str
    kind: str
    samples: str
    test: str = "none: too few"
    results: pd.DataFrame = field(default_factory=lambda: pd.DataFrame({"p": [], "q": []}))
    details: Tables = field(default_factory=dict)


def drop_small_groups(groups: pd.Series, subjects: pd.Series, min_size: int) -> pd.Series:
    """Drop the groups that have too few subjects.

    Parameters
    ----------
    groups, subjects
        Each sample's group, as a categorical, and its subject.
    min_size
        The minimum number of subjects.

    Returns
    -------
    The samples and categories of the other groups.
    """
    sizes = subjects.groupby(groups, observed=True).nunique()
    return groups[groups.isin(sizes.index[sizes >= min_size])].cat.remove_unused_categories()


def contrast_groups(
    values: pd.DataFrame, groups: pd.Series, subjects: pd.Series, min_size: int, scope: str
) -> Iterator[Contrast]:
    """Compare the metabolites between groups.

    Parameters
    ----------
    values
        Samples × metabolites.
    groups, subjects, min_size
        As for `drop_small_groups`.
    scope
        A description of the samples.

    Yields
    ------
    One contrast for two groups. For more, one over all groups and one for each pair.
    """
    kept = drop_small_groups(groups, subjects, min_size)
    name, count = str(groups.name), kept.nunique()
    if not 2 <= count <= MAX_GROUP_COUNT:
        raise InputError(
            f"In the samples table, column {name!r} has {count} groups of at least {min_size} "
            f"subjects (analysis.min_group) among {scope}. It needs 2 to {MAX_GROUP_COUNT}."
        )
    if dropped_count := len(groups) - len(kept):
        scope += f", less {dropped_count} in groups of under {min_size}"
    if count > 2:
        results = group_tests.compare_all_groups(values, kept, subjects)
        is_complete = pd.crosstab(subjects.loc[kept.index], kept).all(axis=None)
        test = "Friedman" if is_complete else "Kruskal–Wallis"
        yield _create_contrast(name, "several groups", test, results, values, kept, scope)
    for (first, second), results in group_tests.compare_pairs(values, kept, subjects).items():
        pair = kept[kept.isin([first, second])]
        members = subjects.groupby(pair, observed=True).unique()
        paired, a, b = map(len, group_tests.split_subjects(*map(pd.Index, members)))
        test = f"signed-rank of {paired} pairs" + f", rank-sum of {a + b} others" * bool(a)
        title, kind = f"{name}: {second} vs {first}", "two groups" if count == 2 else "pairwise"
        test = test if paired else "rank-sum"
        yield _create_contrast(title, kind, test, results, values, pair, scope)


def contrast_mutations(
    values: pd.DataFrame, mutated: pd.DataFrame, genes: Sequence[str] | int, size: int, scope: str
) -> Iterator[Contrast]:
    """Compare the metabolites between mutant and wild type.

    Parameters
    ----------
    values, mutated
        Samples × metabolites, and samples × genes from `read_mutations`.
    genes
        The genes to test, or how many of the most often mutated.
    size
        The minimum number of mutant and of wild-type samples.
    scope
        A description of the samples.

    Yields
    ------
    One contrast per gene.
    """
    sequenced = mutated.dropna()
    if missing_count := len(mutated) - len(sequenced):
        scope += f", less {missing_count} not sequenced"
    testable = sequenced.columns[sequenced.sum().between(size, len(sequenced) - size)]
    spellings = {gene.casefold(): gene for gene in sequenced.columns}
    genes = testable[:genes] if isinstance(genes, int) else genes
    selected = [spellings.get(gene.casefold(), gene) for gene in genes]
    if not testable.isin(selected).any():
        raise InputError(
            f"In analysis.maf, {'none of analysis.genes' if selected else 'no gene'} is mutant in "
            f"{size} and wild type in {size} of the {len(sequenced)} sequenced samples. "
            "Name other genes, or lower analysis.min_group."
        )
    for gene, hits in sequenced.reindex(columns=selected, fill_value=0).items():
        name, status = f"{gene}: mutant vs wild type", _to_groups(hits, "wild type", "mutant")
        if gene in testable:
            results = group_tests.compare_two_groups(values, status)
            yield _create_contrast(name, "mutation", "rank-sum", results, values, status, scope)
        else:
            yield Contrast(name, "mutation", _describe_sizes(scope, status))


def contrast_survival(
    name: str, values: pd.DataFrame, survival: pd.DataFrame, covariates: pd.DataFrame, scope: str
) -> Contrast:
    """Fit a Cox model for each metabolite, and run the log-rank test of a cut at its median.

    Parameters
    ----------
    name
        The name of the contrast.
    values, survival, covariates
        Samples × metabolites, the patients' `time` and `event`, and the columns to adjust for.
    scope
        A description of the samples.

    Returns
    -------
    The contrast, untested if there are too few events.
    """
    complete = survival[covariates.loc[survival.index].notna().all(axis=1)]
    samples = f"{scope}: {len(complete)} patients, {complete['event'].sum()} events"
    if incomplete_count := len(survival) - len(complete):
        samples += f"; {incomplete_count} more lack a covariate"
    if complete["event"].sum() < MIN_EVENT_COUNT + covariates.shape[1]:
        return Contrast(name, "survival", samples)
    values = values.loc[complete.index]
    # Normal scores give the same hazard ratio, per standard deviation, for intensities and ranks.
    scores, rows = to_normal_scores(values), {}
    for metabolite in track_progress(values.columns[values.nunique() > 1], name):
        fit = time_to_event.fit_cox(complete, pd.concat([scores[metabolite], covariates], axis=1))
        p = time_to_event.run_log_rank_test(complete, _split_at_median(values[metabolite]))
        rows[metabolite] = {**fit.iloc[0], "q": None, "logrank_p": p}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("metabolite")
    if table.empty or table["p"].isna().all():
        raise InputError(
            f"No Cox model of {name!r} could be fitted. Remove from analysis.covariates any that "
            "is collinear with others, and check that the metabolites vary among these patients."
        )
    table["q"], table["logrank_q"] = (compute_q_values(table[p]) for p in ("p", "logrank_p"))
    table = table.sort_values("p", kind="stable")
    curves = [
        time_to_event.estimate_survival_curves(complete, _split_at_median(x)).assign(metabolite=m)
        for m, x in values[table.index[:PLOTTED_COUNT]].items()
    ]
    adjusted = ", ".join(dict.fromkeys(str(term).split(": ")[0] for term in covariates))
    test = f"Cox, given {adjusted}" if adjusted else "Cox"
    details = {"hazards": table.reset_index(), "curves": pd.concat(curves)}
    return Contrast(name, "survival", samples, test, table[["effect", "p", "q"]].dropna(), details)


def _create_contrast(
    name: str,
    kind: str,
    test: str,
    results: pd.DataFrame,
    values: pd.DataFrame,
    groups: pd.Series,
    scope: str,
) -> Contrast:
    """Add the group sizes and, unless `kind` is pairwise, the points of the box plots."""
    points = groups.sort_values(kind="stable").astype(str).rename_axis("sample").to_frame("group")
    plotted = results["p"].nsmallest(PLOTTED_COUNT).index
    levels = {m: points.assign(value=values[m]).reset_index() for m in plotted}
    details = {} if kind == "pairwise" else {"levels": stack_tables(levels, "metabolite")}
    return Contrast(name, kind, _describe_sizes(scope, groups), test, results, details)


def _describe_sizes(scope: str, groups: pd.Series) -> str:
    sizes = groups.groupby(groups, observed=True).size()
    return f"{scope}: " + ", ".join(f"{name} {size}" for name, size in sizes.items())


def _split_at_median(x: pd.Series) -> pd.Series:
    return _to_groups(x > x.median() if x.median() < x.max() else x == x.max(), "low", "high")


def _to_groups(flags: pd.Series, *names: str) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(flags.astype(int), list(names)), flags.index)
