"""Which imputed metabolites can be trusted, judged by a benchmark on the reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from metbench.datasets.study import Study
from metbench.harness.evaluation.aggregation import is_reproducible
from metbench.harness.evaluation.results import Results
from metbench.harness.splitters import HeldOut, SampleMask, Splitter
from metbench.harness.splitting.masking import View, get_metabolite_classes
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.splitting.split import make_splits
from metbench.methods import Prediction, unit_ranks


@dataclass(frozen=True)
class ReliabilityTest:
    """The benchmark that decides `reliable`, and the sentence that explains it."""

    splitters: Mapping[str, Splitter]
    min_cohort_count: int
    description: str


_TESTS = (
    ReliabilityTest(
        {"held_out": HeldOut()},
        2,
        "A metabolite is reliable if it was well predicted within groups in more than half of the "
        "reference cohorts that scored it, and in at least two, each held out in turn.",
    ),
    ReliabilityTest(
        {"sample_mask": SampleMask()},
        1,
        "No two reference cohorts could be held out, so a metabolite is reliable if it was well "
        "predicted within groups in a masked half of the reference's subjects. That does not test "
        "how well it transfers to another cohort.",
    ),
)


def choose_reliability_test(reference: Study, by_subject: bool) -> ReliabilityTest:
    """Return the hardest test that `reference` allows."""
    for test in _TESTS:
        study, _ = resolve_subjects(reference, by_subject, test.splitters)
        if (
            len(make_splits(study, test.splitters, by_subject=by_subject)[0])
            >= test.min_cohort_count
        ):
            return test
    return ReliabilityTest({}, 1, "The reference is too small to test any metabolite on.")


def compute_reliability(
    results: Results | None, test: ReliabilityTest, methods: Sequence[str], view: View
) -> pd.DataFrame:
    """Return a row per method and imputed metabolite. One that was not tested has no ρ.

    `rho` is measured within groups: a difference between tumor and normal in the reference says
    nothing about the order of the tumors in a target.
    """
    keys = ["method", "metabolite"]
    columns = {
        "rho_within": "rho",
        "cohorts": "cohorts",
        "well_predicted_within_in": "well_predicted_in",
        "rho": "rho_overall",
    }
    index = pd.MultiIndex.from_product([methods, view.target_metabolites], names=keys)
    tested = pd.DataFrame(columns=[*keys, *columns]) if results is None else results.reproducible
    table = tested.set_index(keys)[list(columns)].rename(columns=columns).astype(float)
    table = table.reindex(index).reset_index()
    counts = table["well_predicted_in"], table["cohorts"]
    table.insert(3, "reliable", is_reproducible(*counts, test.min_cohort_count))
    classes = get_metabolite_classes(view.study)
    table["class"] = [classes.get(metabolite, "") for metabolite in table["metabolite"]]
    return table


def convert_to_ranks(prediction: Prediction, rho: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the method's own ranks and sd; else its order, with the error that `rho` implies."""
    mean, ranks = prediction.mean, unit_ranks(prediction.mean)
    # Fractions of a total lie on [0, 1) too, but unlike ranks their mean is not a half.
    is_off_center = (mean.mean() - ranks.mean()).abs() > 0.1
    if prediction.sd is not None and not ((mean < 0) | (mean >= 1) | is_off_center).any(axis=None):
        return mean, prediction.sd
    # Two rankings on [0, 1) with a correlation of ρ differ by √((1 − ρ) / 6) in root mean square.
    error = np.sqrt((1 - rho.reindex(mean.columns).fillna(0).clip(lower=0)) / 6)
    return ranks, mean * 0 + error
