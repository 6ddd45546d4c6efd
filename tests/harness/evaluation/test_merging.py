"""Which fits of several runs form one row, and how the rows are labeled."""

from dataclasses import replace

import pytest

from metbench.datasets.schema.errors import InputError
from metbench.harness.evaluation.merging import merge_runs
from metbench.harness.tracking.schema import OPEN, StudyRecord

TUNED = {"p": {"k": 1}, "p.k": "tuned", "tuning": "nested", "tune": {"p.k": [1, 2]}}


def merge(experiment, **options):
    return merge_runs(experiment.runs, experiment, **options)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([{"k": 1, "new": 2}, {"k": 1}], ["m"]),
        ([{"k": 1}, {"k": 1, "new": 2}], ["m"]),
        ([{OPEN: True}, {OPEN: True, "k": 1}, {OPEN: True, "k": 2}], ["m", "m(k=1)", "m(k=2)"]),
        ([TUNED, {"p": {"k": 1}}], ["m", "m(p.k=tuned, tuning=nested)"]),
        (
            [{"k": 100}, {"k": 30}, {"k": 0.5}, {"k": 0.25}],
            [f"m(k={k})" for k in (0.25, 0.5, 30, 100)],
        ),
    ],
)
def test_merge_runs_labels_rows_by_their_settings(experiment, settings, expected):
    for values in settings:
        experiment.add_run(experiment.fit("m", method_settings=values))
    assert merge(experiment)[0]["method"].tolist() == expected


@pytest.mark.parametrize(
    ("old", "new", "is_kept"),
    [
        ({}, {}, True),
        ({"inputs": {"a.csv": "1", "b.csv": "1"}}, {"inputs": {"a.csv": "1"}}, True),
        ({"inputs": {"a.csv": "1"}}, {"inputs": {"a.csv": "2"}}, False),
        ({"method_hash": "old"}, {}, False),
        ({"method_hash": None}, {}, False),
        ({"method_hash": None}, {"method_hash": None}, False),
    ],
)
def test_merge_runs_keeps_one_version_of_a_method(experiment, old, new, is_kept):
    experiment.add_run(*(experiment.fit("m", target=target, **old) for target in "ab"))
    experiment.add_run(experiment.fit("m", target="a", **new))
    fits, notes = merge(experiment)
    assert fits["target"].tolist() == ["a", "b"][: 1 + is_kept]
    assert any("another version of its code" in note for note in notes) != is_kept


def test_edited_and_partly_rerun_method_is_not_ranked(experiment):
    experiment.add_run(*(experiment.fit(method, target=t) for method in "mn" for t in "ab"))
    experiment.add_run(experiment.fit("m", 3, method_hash="edited"))
    board = experiment.compute().leaderboard
    assert board[["method", "targets", "best"]].to_numpy().tolist() == [
        ["n", 2, True],
        ["m", 1, False],
    ]


def test_merge_runs_drops_fits_on_earlier_data_and_deleted_fits(experiment):
    experiment.add_run(experiment.fit("old"))
    kept, deleted = (
        experiment.fit(m, data_hash="new", split_hash="new") for m in ("kept", "deleted")
    )
    experiment.add_run(kept, deleted).deleted.add(deleted.run_id)
    fits, notes = merge(experiment)
    assert fits["method"].tolist() == ["kept"]
    assert "earlier version of s" in notes[0]
    assert "1 fits were deleted" in notes[1]


def test_default_by_subject_of_a_study_does_not_change_the_splitter_label(experiment):
    by_sample = {"splitter_settings": {"by_subject": False}}
    experiment.add_run(
        experiment.fit("m", study="ccle"),
        experiment.fit("m", study="rat", **by_sample),
        rat=StudyRecord(by_subject=False),
    )
    assert merge(experiment)[0]["splitter"].tolist() == ["held_out"] * 2
    experiment.add_run(experiment.fit("m", study="ccle", **by_sample))
    expected = ["held_out(by_subject=false)", "held_out(by_subject=true)", "held_out"]
    assert merge(experiment)[0]["splitter"].tolist() == expected


@pytest.fixture
def sweep(experiment):
    swept = (experiment.fit("m", k, method_settings={"k": k}) for k in (2, 3, 4))
    return experiment.add_run(*swept, experiment.fit("other", 0.2))


def test_swept_rows_are_ranked_only_when_chosen(sweep):
    results = sweep.compute()
    assert results.main_table.dropna(subset="rank")["method"].tolist() == ["other"]
    assert not results.overall["winner"].any()
    results = sweep.compute(chosen=["m(k=3)"], baseline="m", labels={"m(k=3)": "Mine"})
    ranked = results.main_table.dropna(subset="rank")
    assert ranked[["method", "rank", "settings_tried", "swept"]].to_numpy().tolist() == [
        ["Mine", 1, 3, False],
        ["other", 2, 1, False],
    ]
    assert results.baseline == "Mine"
    assert results.main_table["swept"].sum() == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chosen": ["m"]}, r"chosen: m has several rows. Name one of: m\(k=2\)"),
        ({"chosen": ["m(k=2)", "m(k=3)"]}, "Choose one of them"),
        ({"baseline": "m"}, "baseline: m has several rows"),
        ({"baseline": "absent"}, "baseline: no row is called 'absent'"),
        ({"methods": ["absent"]}, "methods: no row"),
        ({"labels": {"m(k=2)": "other"}}, "the same label"),
        ({"well_predicted": "median"}, "must be mean or paper"),
    ],
)
def test_compute_results_rejects_invalid_options(sweep, options, message):
    with pytest.raises(InputError, match=message):
        sweep.compute(**options)


def test_notes_name_fits_of_another_version_of_metbench(experiment):
    fit = experiment.fit("m")
    [note] = experiment.add_run(fit, replace(fit, method="n", version="0.0.1")).compute().notes
    assert note.startswith("Fits of n were made by metbench 0.0.1")
