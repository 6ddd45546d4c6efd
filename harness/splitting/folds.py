"""Pooling the out-of-fold predictions of a cross-validation."""

from collections.abc import Sequence

import pandas as pd

from metbench.methods import Prediction


def combine_fold_predictions(
    predictions: Sequence[Prediction],
    fold_samples: Sequence[pd.Index],
    samples: pd.Index,
    metabolites: pd.Index,
) -> Prediction:
    """Pool the folds' predictions by their ranks within each fold.

    A fold with high values is predicted from the lower rest, so pooling the raw predictions would
    give a method that predicts the reference's mean a negative ρ. The ranks are mapped linearly to
    the mean and spread of the raw predictions, which keeps `mean` in the units of `sd`.

    Parameters
    ----------
    predictions, fold_samples
        The prediction and the target samples of each fold.
    samples, metabolites
        The labels of the pooled prediction.

    Returns
    -------
    The pooled prediction. Its `importance` is the mean over the folds.
    """

    def stack(blocks: Sequence[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(
            block.reindex(index=index, columns=metabolites)
            for block, index in zip(blocks, fold_samples, strict=True)
        )

    raw = stack([prediction.mean for prediction in predictions])
    by_fold = raw.groupby(pd.RangeIndex(len(fold_samples)).repeat(list(map(len, fold_samples))))
    ranks = ((by_fold.rank() - 0.5) / by_fold.transform("count") - 0.5).fillna(0)
    scale = (raw - by_fold.transform("mean")).std() / ranks.std()
    mean = raw.mean() + ranks * scale.where(ranks.any(), 0)
    sds = [p.sd for p in predictions if p.sd is not None]
    weights = [p.importance for p in predictions if p.importance is not None]
    return Prediction(
        mean.loc[samples],
        stack(sds).loc[samples] if len(sds) == len(predictions) else None,
        {f"{k} fold {i}": t for i, p in enumerate(predictions) for k, t in p.extras.items()},
        pd.concat(weights).groupby(level=0).sum() / len(weights) if weights else None,
    )
