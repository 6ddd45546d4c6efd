from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.schema.errors import InputError
from metbench.harness.splitters import FeatureFold, FeatureMask, HeldOut, KFold, Mask, SampleMask
from metbench.harness.splitting.split import describe_reference_sizes, make_splits, summarize_splits


class Corner:
    """A user's splitter: some samples × some metabolites, regardless of subjects."""

    def mask(self, target, rng):
        return Mask(target.samples.index[::2], target.metabolites[1:5])


SPLITTERS = {
    "held_out": HeldOut(),
    "feature_mask": FeatureMask(),
    "sample_mask": SampleMask(),
    "sample_mask with others": SampleMask(other_cohorts=True),
    "corner": Corner(),
}


def replace_cohort(study, name, **fields):
    return replace(study, cohorts={**study.cohorts, name: replace(study.cohorts[name], **fields)})


def share_subjects(study, count):
    """The first samples of cohort_b come from subjects of cohort_a."""
    samples = study.cohorts["cohort_b"].samples.copy()
    related = study.cohorts["cohort_a"].samples["subject"]
    samples.iloc[:count, 0] = np.resize(related.to_numpy(), count)
    return replace_cohort(study, "cohort_b", samples=samples)


def make_split(study, splitter, **options):
    return make_splits(study, {"it": splitter}, targets=["cohort_a"], **options)[0][0]


def assert_same_problem(a, b):
    for table in ("rna", "metabolites", "samples", "metabolite_annotations"):
        pd.testing.assert_frame_equal(getattr(a, table), getattr(b, table), check_exact=True)
    assert a.target_samples.equals(b.target_samples)
    assert a.target_metabolites.equals(b.target_metabolites)
    assert a.seed == b.seed


@pytest.mark.parametrize("units", ["intensity", "log", "normalized", "isotopologues"])
@pytest.mark.parametrize("splitter", SPLITTERS.values(), ids=SPLITTERS)
def test_problem_is_independent_of_hidden_values(simulated, splitter, units):
    study = share_subjects(simulated(metabolite_units=units), 6)
    split = make_split(study, splitter)
    rng, other = np.random.default_rng(0), study
    for name, visible in split.view.study.cohorts.items():
        if visible.unknown is not None:
            raw = study.cohorts[name].metabolites
            # New minima, ties and gaps: all that a floor or a total could reveal.
            noise = rng.choice([np.nan, 1e-7, 1e-7, 2.0, 7.0, 12.0, 30.0], raw.shape)
            noise *= 1 if units == "log" else 1e4
            other = replace_cohort(other, name, metabolites=raw.mask(visible.unknown, noise))
    for fraction in (1, 0.8):
        a, b = (make_split(s, splitter, reference_fractions=[fraction]) for s in (study, other))
        assert_same_problem(a.problem, b.problem)
        assert not a.truth.equals(b.truth)


@pytest.mark.parametrize("splitter", SPLITTERS.values(), ids=SPLITTERS)
def test_problem_hides_target_metabolites_of_target_subjects(tiny, splitter):
    problem = make_split(share_subjects(tiny, 10), splitter).problem
    subjects = problem.samples["subject"]
    related = subjects.isin(subjects[problem.target_samples])
    assert problem.metabolites.loc[related, problem.target_metabolites].isna().all(axis=None)
    assert (problem.metabolites[problem.target_metabolites].count() >= 5).all()


def test_problem_keeps_subjects_visible_without_by_subject(tiny):
    problem = make_split(share_subjects(tiny, 10), HeldOut(), by_subject=False).problem
    related = problem.samples["subject"].isin(
        problem.samples.loc[problem.target_samples, "subject"]
    )
    assert problem.metabolites[related].notna().any(axis=1).sum() == 10


def test_make_splits_skips_cohorts_of_the_same_subjects(tiny):
    study = share_subjects(tiny, 28).select(["cohort_a", "cohort_b"])
    splits, [skip] = make_splits(study, {"held_out": HeldOut()}, targets=["cohort_a"])
    assert not splits
    assert "by_subject=false" in skip.reason


def test_splitters_select_their_documented_blocks(tiny):
    target = tiny.cohorts["cohort_a"]
    others = {m for name in ("cohort_b", "cohort_c") for m in tiny.cohorts[name].metabolites}
    shared = {m for m in target.metabolites if m in others}
    held_out, features, samples = (
        make_split(tiny, s).problem for s in list(SPLITTERS.values())[:3]
    )
    assert set(held_out.target_metabolites) == shared
    assert held_out.metabolites.loc[held_out.target_samples].isna().all(axis=None)
    assert len(features.target_metabolites) == round(len(shared) / 2)
    visible = features.metabolites.loc[features.target_samples].notna().all()
    assert visible.sum() == target.metabolites.shape[1] - len(features.target_metabolites)
    assert samples.samples["cohort"].nunique() == 2
    assert len(samples.samples) == len(target.samples)
    masked = samples.samples.loc[samples.target_samples, "subject"].nunique()
    assert masked == round(target.samples["subject"].nunique() / 2)


def test_truth_is_normalized_from_the_whole_table(tiny):
    split = make_split(tiny, FeatureMask())
    whole = normalize_metabolites(tiny)["cohort_a"]
    np.testing.assert_array_equal(
        split.truth, whole.loc[split.view.target_ids, split.truth.columns]
    )


def test_feature_mask_hides_isotopologues_together(simulated):
    study = simulated(metabolite_units="isotopologues")
    problem = make_split(study, FeatureMask()).problem
    hidden = {name.split(" M+")[0] for name in problem.target_metabolites}
    visible = problem.metabolites.loc[problem.target_samples].dropna(axis=1, how="all")
    assert not hidden & {name.split(" M+")[0] for name in visible}
    assert study.isotope_reference not in make_split(study, SampleMask()).truth


def test_repeats_have_distinct_masks_and_seeds(tiny):
    one, two = make_splits(tiny, {"s": SampleMask()}, targets=["cohort_c"], repeats=2)[0]
    assert not one.truth.index.equals(two.truth.index)
    assert one.problem.seed != two.problem.seed
    alone = make_splits(tiny, {"a": HeldOut(), "s": SampleMask()})[0][-1]
    assert_same_problem(alone.problem, one.problem)


def test_reference_fractions_nest_and_keep_the_truth(tiny):
    fractions = [0.25, 0.5, 1.0]
    splits, _ = make_splits(
        tiny, {"h": HeldOut()}, targets=["cohort_a"], reference_fractions=fractions
    )
    kept = [set(s.problem.samples.drop(s.truth.index)["subject"]) for s in splits]
    assert kept[0] < kept[1] < kept[2]
    assert len(kept[1]) == pytest.approx(len(kept[2]) / 2, abs=0.5)
    assert all(split.truth.equals(splits[0].truth) for split in splits)


def test_feature_folds_partition_the_shared_metabolites(tiny):
    folds = [make_split(tiny, FeatureFold(fold, 3)).truth.columns for fold in range(3)]
    assert sorted(m for fold in folds for m in fold) == list(
        make_split(tiny, HeldOut()).truth.columns
    )


def test_problem_prefixes_only_repeated_sample_ids(tiny):
    a, b = tiny.cohorts["cohort_a"], tiny.cohorts["cohort_b"]
    renaming = {b.rna.index[0]: a.rna.index[0]}
    tables = {
        key: getattr(b, key).rename(index=renaming) for key in ("rna", "metabolites", "samples")
    }
    split = make_split(replace_cohort(tiny, "cohort_b", **tables), HeldOut())
    assert split.problem.rna.index.is_unique
    assert set(split.truth.index) == {f"cohort_a:{a.rna.index[0]}", *a.rna.index[1:]}
    assert split.view.restore_file_labels(split.truth).index.tolist() == a.rna.index.tolist()


def test_problem_is_a_copy(tiny):
    split = make_split(tiny, HeldOut())
    problem = split.problem
    problem.rna.iloc[:] = 0
    problem.metabolites.iloc[:] = 0
    problem.samples["group"] = "x"
    problem.metabolite_annotations["class"] = "x"
    assert_same_problem(split.problem, make_split(tiny, HeldOut()).problem)
    assert not (split.problem.rna == 0).all(axis=None)


def test_make_splits_rejects_unknown_labels(tiny):
    class UnknownLabel:
        def mask(self, target, rng):
            return Mask(["nobody"], target.metabolites)

    with pytest.raises(InputError, match="'nobody'"):
        make_split(tiny, UnknownLabel())


@pytest.mark.parametrize(
    ("splitter", "settings"),
    [(SampleMask, {"fraction": 1}), (SampleMask, {"other_cohorts": "no"}), (KFold, {"folds": 1})],
)
def test_splitters_reject_invalid_settings(splitter, settings):
    with pytest.raises(ValidationError, match=next(iter(settings))):
        splitter(**settings)


def test_repeats_with_an_identical_mask_share_one_view(tiny):
    splits, _ = make_splits(
        tiny, {"h": HeldOut(), "s": SampleMask()}, targets=["cohort_a"], repeats=2
    )
    assert splits[0].view is splits[1].view
    assert splits[0].problem.seed != splits[1].problem.seed
    assert splits[2].view is not splits[3].view


def test_sample_mask_drops_genes_that_are_constant_on_one_side(tiny):
    rna = tiny.cohorts["cohort_a"].rna.copy()
    rna.loc[make_split(tiny, SampleMask()).view.target_ids, rna.columns[3]] = 0
    study = replace_cohort(tiny, "cohort_a", rna=rna)
    assert make_split(study, SampleMask()).view.genes.equals(rna.columns.delete(3))
    assert make_split(study, HeldOut()).view.genes.equals(rna.columns)


def test_problem_has_metabolite_annotations_and_only_declared_covariates(tiny):
    cohort = tiny.cohorts["cohort_b"]
    samples = cohort.samples.assign(id=np.arange(28), lactate=1.0)
    study = replace_cohort(tiny, "cohort_b", samples=samples)
    columns = ["cohort", "subject", "group", "rna_units"]
    assert list(make_split(study, HeldOut()).problem.samples) == columns
    problem = make_split(replace(study, covariates=("id",)), HeldOut()).problem
    assert list(problem.samples) == [*columns, "id"]
    assert problem.samples["id"].dropna().to_dict() == samples["id"].to_dict()
    classes = problem.metabolite_annotations["class"]
    assert classes.to_dict() == tiny.annotations.loc[problem.metabolites.columns, "class"].to_dict()
    problem = make_split(replace(tiny, annotations=None), HeldOut()).problem
    assert problem.metabolite_annotations.loc[problem.target_metabolites, "class"].isna().all()


@pytest.mark.parametrize("by_subject", [True, False])
@pytest.mark.parametrize("splitter", [HeldOut(), FeatureMask(), SampleMask(), KFold(3)], ids=repr)
def test_reference_cohorts_join_every_split_without_its_subjects(tiny, splitter, by_subject):
    study = replace(share_subjects(tiny, 10), reference_cohorts=("cohort_b",))
    splits, _ = make_splits(study, {"it": splitter}, by_subject=by_subject)
    assert [split.target for split in splits] == ["cohort_a", "cohort_c"]
    for fold in splits[0].folds:
        problem = fold.problem
        reference = problem.samples.loc[problem.samples["cohort"] == "cohort_b", "subject"]
        is_hidden = reference.isin(fold.samples["subject"])
        assert is_hidden.any()
        assert problem.metabolites.loc[reference.index].isna().all(axis=1).equals(is_hidden)


def test_reference_cohorts_are_targets_only_on_request(tiny):
    study, splitters = replace(tiny, reference_cohorts=("cohort_b",)), {"h": HeldOut()}
    with pytest.raises(InputError, match="Choose from: cohort_a, cohort_c"):
        make_splits(study, splitters, targets=["cohort_b"])
    assert len(make_splits(study, splitters, reference_targets=True)[0]) == 3


def test_reference_size_excludes_hidden_subjects(tiny):
    splits, _ = make_splits(share_subjects(tiny, 10), {"h": HeldOut()}, targets=["cohort_a"])
    assert summarize_splits(splits)["reference"].tolist() == [28 + 32 - 10]
    assert describe_reference_sizes(splits) == ["Reference samples under h: 50 for cohort_a."]
