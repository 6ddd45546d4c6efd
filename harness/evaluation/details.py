"""Tables that look into single fits: examples, predictors, tuning curves, downstream agreement."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from metbench.harness.evaluation.aggregation import METHOD, compute_tuning_curve
from metbench.harness.evaluation.comparisons import COLUMN
from metbench.harness.evaluation.merging import ROW
from metbench.harness.evaluation.metrics import align_prediction
from metbench.harness.evaluation.scoring import PREDICTOR_COUNT, read_fit
from metbench.harness.tracking.schema import read_trials
from metbench.methods import unit_ranks

EXAMPLE_COUNT = 4
RNA_ALONE = "rna_alone"
_FIT = [*ROW, "seed", "repeat"]


def build_examples(
    fits: pd.DataFrame, scores: pd.DataFrame, leaderboard: pd.DataFrame
) -> pd.DataFrame:
    """Build the table `examples`.

    Parameters
    ----------
    fits, scores
        The tables of `score_fits`.
    leaderboard
        The table of that name.

    Returns
    -------
    Predicted and true ranks of the best metabolites of each leaderboard's first method, in its
    first repeat.
    """
    leaders = pd.MultiIndex.from_frame(leaderboard.drop_duplicates(COLUMN)[METHOD])
    first_fits = fits[pd.MultiIndex.from_frame(fits[METHOD]).isin(leaders)].drop_duplicates(ROW)
    candidates = scores[scores.index.isin(first_fits.index)]
    candidates = candidates.sort_values("rho", ascending=False, kind="stable")
    best = candidates.drop_duplicates([*COLUMN, "metabolite"]).groupby(COLUMN).head(EXAMPLE_COUNT)
    best = best.iloc[
        np.argsort(leaders.get_indexer(pd.MultiIndex.from_frame(best[METHOD])), stable=True)
    ]
    read, tables = cache(read_fit), []
    for index, row in zip(
        best.index, best[[*ROW, "metabolite", "rho"]].to_dict("records"), strict=True
    ):
        prediction, truth, samples = read(fits.at[index, "directory"])
        name = row["metabolite"]
        truth = truth[[name]].dropna()
        columns = {
            "sample": truth.index,
            "group": samples["group"].reindex(truth.index),
            "true_rank": unit_ranks(truth)[name],
            "predicted_rank": unit_ranks(align_prediction(prediction.mean, truth))[name],
            "sd": np.nan if prediction.sd is None else prediction.sd[name].loc[truth.index],
        }
        tables.append(pd.DataFrame(columns | row))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def build_importance(fits: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """Build the table `importance`.

    Parameters
    ----------
    fits, scores
        The tables of `score_fits`.

    Returns
    -------
    The top predictors of each study, splitter, method and metabolite, by their mean `importance`
    over the fits that scored it. A fit that does not list a predictor contributes 0.
    """
    tables = []
    for labels, row_fits in fits[fits["importance"].notna()].groupby(METHOD, sort=False):
        scored_metabolites = scores["metabolite"][scores.index.isin(row_fits.index)]
        codes, metabolites = pd.factorize(scored_metabolites, sort=True)
        # Repeats of a deterministic method share one fit, which is read once and weighted.
        run_ids = pd.Series([fit.run_id for fit in row_fits["fit"]], row_fits.index)
        row_fits = row_fits.assign(weight=run_ids.map(run_ids.value_counts()))[
            ~run_ids.duplicated()
        ]
        sizes = row_fits["importance"].map(len)
        starts = np.repeat(scored_metabolites.index.searchsorted(row_fits.index), sizes)
        rows = codes[starts + np.concatenate(row_fits["predicted_metabolite"].tolist())]
        predictors = pa.concat_arrays(row_fits["predictor"].tolist()).dictionary_encode()
        width = max(len(predictors.dictionary), 1)
        cells, keys = pd.factorize(rows * width + predictors.indices.to_numpy())
        weights = np.repeat(row_fits["weight"].to_numpy(), sizes) / np.bincount(codes)[rows]
        means = np.bincount(cells, weights * np.concatenate(row_fits["importance"].tolist()))
        order = np.lexsort((-np.abs(means), keys // width))
        ranks = np.arange(len(order)) - np.searchsorted(*[keys[order] // width] * 2) + 1
        top = order[ranks <= PREDICTOR_COUNT]
        columns = {
            "metabolite": metabolites[keys[top] // width],
            "rank": ranks[ranks <= PREDICTOR_COUNT],
            "predictor": predictors.dictionary.take(keys[top] % width).to_pandas(),
            "importance": means[top],
            "frequency": np.bincount(cells, weights)[top].round(12),
        }
        tables.append(pd.DataFrame(dict(zip(METHOD, labels, strict=True)) | columns))
    return pd.concat(tables) if tables else pd.DataFrame(columns=[*METHOD, "metabolite"])


def build_tuning(fits: pd.DataFrame) -> pd.DataFrame:
    """Build the table `tuning`, from the `fits` of `score_fits`."""
    tuned = fits.loc[["tuning" in fit.method_settings for fit in fits["fit"]]]
    return pd.DataFrame(
        labels | point
        for labels, directory in zip(
            tuned[_FIT].to_dict("records"), tuned["directory"], strict=True
        )
        for point in compute_tuning_curve(read_trials(directory))
    )


def build_downstream(fits: pd.DataFrame) -> pd.DataFrame:
    """Build the table `downstream`. RNA alone is stored with each fit, and shown once."""
    fits = fits.loc[[bool(fit.downstream) for fit in fits["fit"]]]
    table = pd.DataFrame(
        labels | record | ({"method": RNA_ALONE} if record["rna_alone"] else {})
        for labels, fit in zip(fits[_FIT].to_dict("records"), fits["fit"], strict=True)
        for record in fit.downstream
    )
    if table.empty:
        return table
    table = table.drop_duplicates([*_FIT, "analysis", "measure"])
    targets = table.groupby([*COLUMN, "target"], sort=False).ngroup()
    return table.iloc[np.lexsort((table["rna_alone"], targets))]
