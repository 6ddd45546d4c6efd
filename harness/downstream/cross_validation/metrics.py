"""Classification metrics.

Classes are the integers 0, 1, ...; `scores` has a column for each, higher meaning more likely.
Kappa and AUROC are written out because scikit-learn's take longer than the fits that they score.
"""

import numpy as np
import pandas as pd
from scipy import optimize, stats
from sklearn.metrics import roc_curve


def compute_kappa(truth: np.ndarray, scores: np.ndarray) -> float:
    """Compute Cohen's kappa.

    Parameters
    ----------
    truth, scores
        Each sample's class, and its scores.

    Returns
    -------
    The agreement of the highest-scoring class with the truth.
    """
    predicted = scores.argmax(axis=1)
    a, b = (np.bincount(x, minlength=scores.shape[1]) / len(truth) for x in (truth, predicted))
    return float((np.mean(truth == predicted) - a @ b) / (1 - a @ b))


def compute_aurocs(truth: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Compute the probability that a sample of a class outscores another, a tie counting half.

    Parameters
    ----------
    truth, scores
        Each sample's class, and its scores.

    Returns
    -------
    The AUROC of each class against the rest. Two classes both have that of the second.
    """
    areas = []
    for k in [1, 1] if scores.shape[1] == 2 else range(scores.shape[1]):
        positives, negatives = scores[truth == k, k], np.sort(scores[truth != k, k])
        twice_wins = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
        areas.append(twice_wins.mean() / (2 * len(negatives)))
    return np.array(areas)


def summarize_auroc(truth: np.ndarray, scores: np.ndarray, subjects: pd.Series) -> dict[str, float]:
    """Compute the mean AUROC over the classes, with its 95% interval.

    This is the score interval on Hanley and McNeil's variance, symmetrized as by Newcombe. Unlike
    a bootstrap interval, it does not shrink to a point if a few samples separate perfectly.

    Parameters
    ----------
    truth, scores
        Each sample's class, and its scores.
    subjects
        Each sample's subject. A subject's samples of one class count once in the interval.

    Returns
    -------
    `auroc`, `auroc_low` and `auroc_high`.
    """

    def compute_excess(theta: float, area: float, m: int, n: int) -> float:
        shape = (1 - theta) / (2 - theta) + theta / (1 + theta)
        variance = theta * (1 - theta) * (1 + ((m + n) / 2 - 1) * shape) / (m * n)
        return (area - theta) ** 2 - critical_value * variance

    rows, critical_value = [], stats.chi2.ppf(0.95, 1)
    for k, area in enumerate(compute_aurocs(truth, scores)):
        arguments = area, len(set(subjects[truth == k])), len(set(subjects[truth != k]))
        inside = np.clip(area, 1e-9, 1 - 1e-9)
        low = optimize.brentq(compute_excess, 0, inside, arguments) if area > 0 else 0.0
        high = optimize.brentq(compute_excess, inside, 1, arguments) if area < 1 else 1.0
        rows.append((area, low, high))
    return dict(zip(["auroc", "auroc_low", "auroc_high"], np.mean(rows, axis=0), strict=True))


def compute_roc_curve(is_positive: np.ndarray, score: np.ndarray) -> pd.DataFrame:
    """Compute the points of a ROC curve.

    Parameters
    ----------
    is_positive, score
        Each sample's Boolean label, and its score.

    Returns
    -------
    The columns `false_positive_rate` and `true_positive_rate`.
    """
    false_rate, true_rate, _ = roc_curve(is_positive, score)
    return pd.DataFrame({"false_positive_rate": false_rate, "true_positive_rate": true_rate})
