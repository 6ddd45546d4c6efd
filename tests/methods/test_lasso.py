from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LassoCV
from sklearn.preprocessing import StandardScaler

from metbench.methods.lasso import Lasso


def assert_equals_lassocv(problem, genes):
    prediction = Lasso().predict(problem)
    for metabolite in "5'-AMP", "only a":
        y = problem.metabolites[metabolite].to_numpy()
        known = ~np.isnan(y)
        peer = LassoCV(cv=5, tol=1e-10, max_iter=100_000).fit(genes[known], y[known])
        assert prediction.mean[metabolite].to_numpy() == pytest.approx(peer.predict(genes[:15]))
        assert prediction.importance[metabolite].to_numpy() == pytest.approx(peer.coef_, abs=1e-6)
        model = prediction.extras["models"].loc[metabolite]
        assert model.tolist() == pytest.approx([peer.alpha_, np.count_nonzero(peer.coef_)])


def test_lasso_equals_lassocv_on_genes_standardized_on_the_reference(three_cohorts):
    rna = three_cohorts.rna.to_numpy()
    assert_equals_lassocv(three_cohorts, StandardScaler().fit(rna[15:]).transform(rna))


def test_lasso_standardizes_each_cohort_if_their_units_differ(three_cohorts):
    three_cohorts.samples.loc[three_cohorts.target_samples, "rna_units"] = "tpm"
    three_cohorts.rna.iloc[:15] = 2 ** three_cohorts.rna.iloc[:15]
    cohorts = np.split(three_cohorts.rna.to_numpy(), [15, 40])
    scaled = [StandardScaler().fit_transform(cohort) for cohort in cohorts]
    assert_equals_lassocv(three_cohorts, np.vstack(scaled))


def test_lasso_skips_a_metabolite_with_fewer_samples_than_folds(three_cohorts):
    for folds, missing in (5, ["rare", "absent"]), (3, ["absent"]):
        mean = Lasso(folds).predict(three_cohorts).mean
        assert mean[missing].isna().all(axis=None)
        assert mean.drop(columns=missing).notna().all(axis=None)


def test_lasso_ignores_constant_genes_and_visible_metabolites(three_cohorts):
    flat = np.where(three_cohorts.samples["cohort"] == "c", np.arange(60), 0.1)
    wider = replace(
        three_cohorts,
        rna=three_cohorts.rna.assign(flat=flat),
        metabolites=three_cohorts.metabolites.assign(visible=np.arange(60.0)),
    )
    pd.testing.assert_frame_equal(Lasso().predict(wider).mean, Lasso().predict(three_cohorts).mean)


@pytest.mark.parametrize("folds", [1, 2.5, "five", None, True])
def test_lasso_rejects_invalid_folds(folds):
    with pytest.raises(ValueError, match="folds"):
        Lasso(folds=folds)
