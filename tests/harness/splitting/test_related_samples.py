from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import Cohort, Study, load_study
from metbench.harness.splitters import HeldOut, SampleMask
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.splitting.split import make_splits


def get_subjects(study):
    return pd.concat({name: cohort.samples["subject"] for name, cohort in study.cohorts.items()})


def add_copies(study, source, count, noise):
    """Add a cohort in log units, which copies `count` samples of `source` under other IDs."""
    cohort, rng = study.cohorts[source], np.random.default_rng(0)
    rna = cohort.expression.iloc[:count]
    rna = rna if cohort.rna_units == "log" else np.log2(rna + 1)
    rna = rna + rna.std().to_numpy() * (
        rng.normal(size=rna.shape[1]) + noise * rng.normal(size=rna.shape)
    )
    rna, metabolites, samples = (
        table.iloc[:count].set_axis([f"copy {i:03}" for i in range(count)])
        for table in (rna, cohort.metabolites, cohort.samples[["group"]])
    )
    copies = Cohort("copies", rna, metabolites, samples, "log", cohort.metabolite_units)
    return replace(study, cohorts={**study.cohorts, "copies": copies})


def assert_copies_found(study, source):
    subjects = get_subjects(study)
    assert subjects["copies"].tolist() == subjects[source].tolist()[: len(subjects["copies"])]


def number_subjects(study, **fields):
    cohorts = {
        name: c.with_samples(c.samples.assign(subject=[f"P{i}" for i in range(len(c.samples))]))
        for name, c in study.cohorts.items()
    }
    return replace(study, cohorts=cohorts, **fields)


def make_regions(sizes, gene_count=500, listed=False):
    """Return a cohort whose samples are noisy regions of tumors, and the tumor of each."""
    rng = np.random.default_rng(0)
    tumors = np.arange(len(sizes)).repeat(sizes)
    programs = rng.normal(size=(len(sizes), 5)) @ rng.normal(size=(5, gene_count))
    values = (0.4 * programs + rng.normal(size=programs.shape))[tumors]
    ids = [f"s{i:04}" for i in range(len(tumors))]
    rna = pd.DataFrame(8 + values + 0.7 * rng.normal(size=values.shape), ids)
    samples = pd.DataFrame({"subject": [f"patient {i}" for i in ids]} if listed else {}, ids)
    return Study("regions", {"a": Cohort("a", rna, samples=samples, rna_units="log")}), tumors


@pytest.mark.parametrize("listed", [False, True])
def test_resolve_subjects_joins_the_regions_of_each_tumor(listed):
    study, tumors = make_regions([1, 2, 3, 4] * 10, listed=listed)
    resolved, [note] = resolve_subjects(study)
    assert pd.factorize(get_subjects(resolved))[0].tolist() == tumors.tolist()
    assert "90 samples (90 in a)" in note
    assert "30 subjects of at most 4 samples" in note
    assert resolve_subjects(study, by_subject=False) == (study, [])


def test_resolve_subjects_handles_more_samples_than_genes():
    study, tumors = make_regions([1] * 1100 + [2] * 10, gene_count=400)
    assert pd.factorize(get_subjects(resolve_subjects(study)[0]))[0].tolist() == tumors.tolist()


@pytest.mark.parametrize(("gene_count", "noise"), [(40, 0), (300, 0), (300, 0.3), (5000, 0.3)])
def test_resolve_subjects_finds_duplicates_across_cohorts_and_units(simulated, gene_count, noise):
    study = simulated(genes=gene_count, rna_units="counts")
    resolved, _ = resolve_subjects(add_copies(study, "cohort_c", 24, noise))
    assert_copies_found(resolved, "cohort_c")
    assert get_subjects(resolved).nunique() == get_subjects(study).nunique()
    [split], _ = make_splits(resolved, {"held_out": HeldOut()}, targets=["cohort_c"])
    assert split.reference_size == 24 + 28


def test_resolve_subjects_protects_against_reference_cohorts_without_by_subject(simulated):
    study = add_copies(simulated(genes=300), "cohort_c", 24, 0.1)
    resolved, _ = resolve_subjects(replace(study, reference_cohorts=("copies",)), by_subject=False)
    [split], _ = make_splits(resolved, {"h": HeldOut()}, targets=["cohort_c"], by_subject=False)
    assert split.reference_size == 24 + 28


@pytest.mark.parametrize("gene_count", [12, 40, 300, 3000])
@pytest.mark.parametrize("seed", range(3))
def test_resolve_subjects_joins_no_simulated_samples(simulated, gene_count, seed):
    study = simulated(samples=[6, 48, 88], genes=gene_count, paired=0, seed=seed)
    assert resolve_subjects(study) == (study, [])
    cohorts = {n: replace(c, samples=c.samples[["group"]]) for n, c in study.cohorts.items()}
    assert resolve_subjects(replace(study, cohorts=cohorts))[1] == []


def test_resolve_subjects_does_not_join_the_samples_of_a_small_group():
    study, _ = make_regions([1] * 42)
    rna = study.cohorts["a"].rna.copy()
    rna.iloc[-2:] += np.random.default_rng(1).normal(0, 1.5, rna.shape[1])
    cohort = replace(study.cohorts["a"], rna=rna)
    study = replace(study, cohorts={"a": cohort})
    assert resolve_subjects(study)[1]
    groups = cohort.samples.assign(group=["Tumor"] * 40 + ["Normal"] * 2)
    assert not resolve_subjects(study.with_cohorts({"a": cohort.with_samples(groups)}))[1]


def test_resolve_subjects_joins_only_duplicates_in_ccle(real_data):
    study = replace(load_study(real_data / "studies" / "ccle"), subject_ids="study")
    assert resolve_subjects(study) == (study, [])
    assert_copies_found(resolve_subjects(add_copies(study, "lung", 85, 0.2))[0], "lung")


def test_resolve_subjects_asks_what_shared_ids_mean(tiny):
    with pytest.raises(InputError, match=r"from 60 samples to 12\. Add `subject_ids: cohort`"):
        resolve_subjects(number_subjects(tiny))
    _, [note] = resolve_subjects(number_subjects(tiny), splitters={"s": SampleMask()})
    assert note.startswith("28 subject IDs occur in several cohorts")


@pytest.mark.parametrize(("subject_ids", "expected"), [("cohort", 60), ("study", 12)])
def test_resolve_subjects_applies_subject_ids(tiny, subject_ids, expected):
    study, notes = resolve_subjects(number_subjects(tiny, subject_ids=subject_ids))
    [split], _ = make_splits(study, {"held_out": HeldOut()}, targets=["cohort_a"])
    assert split.reference_size == expected
    assert not notes
