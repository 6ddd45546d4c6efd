"""From stored fits to their scores, which are computed once and cached with each fit."""

import gzip
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from metbench.datasets.schema.errors import InputError
from metbench.harness.evaluation.merging import ROW
from metbench.harness.evaluation.metrics import (
    Metric,
    align_prediction,
    compute_coverage,
    compute_rank_errors,
    compute_user_metrics,
    score_prediction,
)
from metbench.harness.statistics import compute_spearman
from metbench.harness.tracking.schema import (
    FitArchive,
    read_importance,
    read_prediction,
    read_truth,
)
from metbench.methods import Prediction

SCORER_VERSION = 1
"""Increment it with any change to a cached number, so that stored fits are scored again."""
SCORES_FILE = f"scores-{SCORER_VERSION}.arrow.gz"
"""One row in Arrow's IPC format. The checksum of gzip detects a damaged file."""
PREDICTOR_COUNT = 10
"""The number of predictors of each metabolite in the table `importance`."""

_SCORE_COLUMNS = [
    *("samples", "rho", "p", "q", "well_predicted"),
    *("rho_within", "well_predicted_within", "sd", "error"),
]
_FIT_FIELDS = {
    "subject_count": pa.int64(),
    "means": pa.list_(pa.float64()),
    "sd_error_metabolites": pa.float64(),
    "sd_error_cells": pa.float64(),
    "coverage": pa.list_(pa.float64()),
    "scale": pa.string(),
    "predicted_metabolite": pa.list_(pa.int32()),
    "predictor": pa.list_(pa.string()),
    "importance": pa.list_(pa.float32()),
}
_SCHEMA = pa.schema(
    _FIT_FIELDS | {"metabolite": pa.list_(pa.string()), "scores": pa.list_(pa.float64())}
)


def write_scores(
    directory: Path, prediction: Prediction, truth: pd.DataFrame, samples: pd.DataFrame
) -> pd.DataFrame:
    """Score and bootstrap a new fit, and write the cache that `score_fits` reads.

    Parameters
    ----------
    directory
        Where `write_fit` has written the fit.
    prediction, truth, samples
        The arguments of that call.

    Returns
    -------
    The table of `score_prediction`.
    """
    scores, content = _score_fit(directory, prediction, truth, samples)
    (directory / SCORES_FILE).write_bytes(content)
    return scores


def score_fits(
    fits: pd.DataFrame, archive: FitArchive, metrics: Mapping[str, Metric]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load the scores of the fits that did not fail, and cache those that had to be computed.

    Parameters
    ----------
    fits
        The table of `merge_runs`.
    archive
        The source of their files.
    metrics
        A user's metrics by name, in addition to those that are stored with the fits.

    Returns
    -------
    fits
        Those rows, with these columns added: `directory`; `subject_count`; `means` (mean ρ as
        observed, then in each resample of subjects); `sd_error_metabolites`, `sd_error_cells`,
        `coverage` and `scale`; and the top predictors, as the arrays `predicted_metabolite`
        (indices into the fit's scores), `predictor` (an Arrow array) and `importance`.
    scores
        One row per fit and metabolite, indexed by the label of its fit in `fits`.
    """

    @cache
    def load(run_id: str) -> tuple[Path, pa.RecordBatch, dict[str, dict[str, float]]]:
        directory, values = archive.get_fit_directory(run_id), {}
        if metrics:
            prediction, truth, _ = read_fit(directory)
            values = compute_user_metrics(prediction.mean, truth, metrics)
        with suppress(OSError, EOFError, ValueError, zlib.error):  # absent or damaged
            return directory, _decode((directory / SCORES_FILE).read_bytes()), values
        content = _score_fit(directory, *read_fit(directory))[1]
        archive.save_fit_file(run_id, SCORES_FILE, content)
        return directory, _decode(content), values

    fits = fits.loc[[not fit.error for fit in fits["fit"]]]
    loaded = [load(fit.run_id) for fit in fits["fit"]]
    table = pa.Table.from_batches([batch for _, batch, _ in loaded], _SCHEMA)
    names = table["metabolite"].combine_chunks()
    scores = fits[[*ROW, "seed", "repeat"]].iloc[names.value_parent_indices().to_numpy()]
    scores["metabolite"] = names.flatten().to_pandas().array
    values = table["scores"].combine_chunks().flatten().to_numpy()
    scores[_SCORE_COLUMNS] = values.reshape(-1, len(_SCORE_COLUMNS))
    added = [fit.metrics | item[2] for fit, item in zip(fits["fit"], loaded, strict=True)]
    for name in sorted({name for by_name in added for name in by_name}):
        scores[f"metric:{name}"] = [
            by_name.get(name, {}).get(metabolite, np.nan)
            for by_name, metabolites in zip(added, names.to_pylist(), strict=True)
            for metabolite in metabolites
        ]
    columns = {name: table[name].to_numpy() for name in _FIT_FIELDS if name != "predictor"}
    columns["predictor"] = np.fromiter((row.values for row in table["predictor"]), object)
    fits = fits.assign(directory=[directory for directory, *_ in loaded], **columns)
    return fits, scores.astype({"samples": int, "well_predicted": bool})


def read_fit(directory: Path) -> tuple[Prediction, pd.DataFrame, pd.DataFrame]:
    """Read the prediction, the truth and the sample table of the fit in `directory`."""
    try:
        return read_prediction(directory), *read_truth(directory)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{directory}: the files of a fit are missing or damaged. If the store was moved, move "
            "its mlflow-artifacts directory with it; otherwise repeat the run, which fits what is "
            "lost."
        ) from error


def _score_fit(
    directory: Path, prediction: Prediction, truth: pd.DataFrame, samples: pd.DataFrame
) -> tuple[pd.DataFrame, bytes]:
    """Return the scores by metabolite, and the content of `SCORES_FILE`."""
    from metbench.harness.evaluation.resampling import resample_rho  # numba is slow to import.

    scores = score_prediction(prediction, truth, samples["group"], samples.get("fold"))
    truth = truth[scores.index]
    mean = align_prediction(prediction.mean, truth)
    record = {
        "metabolite": scores.index.tolist(),
        "scores": scores.reindex(columns=_SCORE_COLUMNS).to_numpy(float).ravel(),
        "means": resample_rho(mean, truth, samples["subject"]).mean(axis=1, dtype=float),
        "subject_count": samples["subject"].nunique(),
    }
    if prediction.sd is not None:
        errors = compute_rank_errors(mean, truth)
        record["sd_error_metabolites"] = _correlate(scores["sd"], scores["error"])
        record["sd_error_cells"] = _correlate(prediction.sd.reindex_like(errors), errors)
        record["coverage"], record["scale"] = compute_coverage(
            prediction.mean, prediction.sd, truth
        )
    if (importance := read_importance(directory)) is not None:
        top = importance[importance["metabolite"].isin(scores.index)]
        top = top.groupby("metabolite").head(PREDICTOR_COUNT)
        record["predicted_metabolite"] = scores.index.get_indexer(top["metabolite"]).tolist()
        record |= {name: top[name].tolist() for name in ("predictor", "importance")}
    content = pa.RecordBatch.from_pylist([record], _SCHEMA).serialize()
    return scores, gzip.compress(content, compresslevel=1, mtime=0)


def _decode(content: bytes) -> pa.RecordBatch:
    batch = pa.ipc.read_record_batch(pa.py_buffer(gzip.decompress(content)), _SCHEMA)
    batch.validate(full=True)
    return batch


def _correlate(a: pd.DataFrame | pd.Series, b: pd.DataFrame | pd.Series) -> float:
    return float(compute_spearman(*(pd.DataFrame(x.to_numpy().ravel()) for x in (a, b))).iloc[0])
