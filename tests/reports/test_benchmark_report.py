import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from metbench.reports.benchmark import (
    REPORT_PATTERNS,
    build_benchmark_document,
    print_results,
    write_benchmark_report,
)
from metbench.reports.document import Document, Figure, Section, Table
from metbench.reports.renderers.writing import write_document


def get_blocks(document, kind):
    blocks = (block for section in document.sections for block in section.blocks)
    return {block.name: block for block in blocks if isinstance(block, kind)}


def get_verdicts(document):
    return get_blocks(document, Table)["leaderboard"].frame["Verdict"].tolist()


@pytest.fixture(scope="module")
def report(create_tables):
    tables = create_tables()
    tables["leaderboard"]["metric:mae"] = 0.25
    return tables, build_benchmark_document(tables, [])


def test_report_has_every_figure(full_report):
    names = {"leaderboard", "wins", "sweeps", "learning_curves", "tuning", "rho_by_method"}
    names |= {"rho_by_metabolite", "examples", "reproducible", "agreement", "uncertainty", "time"}
    names |= {"classes", "calibration", "importance"}
    for suffix in ("png", "pdf"):
        assert {path.stem for path in full_report.glob(f"figures/*.{suffix}")} == names


def test_failures_appear_in_the_lead_and_with_their_error(full_report):
    lead, _, rest = (full_report / "report.md").read_text().partition("\n## ")
    assert "Fits of lasso failed" in lead
    assert "| lung | lasso | ValueError: &lt;i&gt; went wrong |" in rest


def test_downstream_scores_are_averaged_and_shown_beside_rna_alone(full_report):
    *_, ridge, alone = (full_report / "tables" / "downstream-subtypes.md").read_text().splitlines()
    assert ridge.startswith("| held_out | ridge | 2 |")
    assert ridge.endswith("| 0.350 |")
    assert alone == "| held_out | rna_alone | 2 | – | 0.550 |"


def test_downstream_rho_covers_the_same_targets(create_tables):
    tables = create_tables({"a": 0.3})
    lung = tables["summary"].head(1)
    tables["downstream"] = lung.assign(analysis="association", measure="effect_rho", value=0.5)
    frame = get_blocks(build_benchmark_document(tables, []), Table)["downstream-association"].frame
    assert frame[["Targets", "Mean ρ"]].to_numpy().tolist() == [[1, lung["mean_rho"].item()]]


def test_leaderboard_shows_the_given_numbers(report):
    tables, document = report
    frame = get_blocks(document, Table)["leaderboard"].frame
    assert frame["Mean ρ"].tolist() == tables["leaderboard"]["mean_rho"].tolist()
    assert frame["metric:mae"].eq(0.25).all()
    points = (
        get_blocks(document, Figure)["leaderboard"].figure().axes[0].collections[-1].get_offsets()
    )
    np.testing.assert_allclose(points[:, 0], frame["Mean ρ"])


def test_metabolite_table_holds_every_rho(report):
    tables, document = report
    frame = get_blocks(document, Table)["metabolites"].frame.set_index(["Target", "Metabolite"])
    for row in tables["metabolites"].itertuples():
        assert frame.loc[(row.target, row.metabolite), row.method] == row.rho


def test_boxes_span_the_quartiles(report):
    tables, document = report
    boxes = get_blocks(document, Figure)["rho_by_method"].figure().axes[0].collections[1]
    rho = tables["metabolites"].query("target == 'lung' and method == 'ridge'")["rho"]
    np.testing.assert_allclose(boxes.get_segments()[0][:, 1], np.percentile(rho, [25, 75]))


def test_comparisons_put_the_leader_first(create_tables):
    tables = create_tables({"weak": 0.1, "strong": 0.4})
    (given,) = tables["overall"].itertuples()
    frame = get_blocks(build_benchmark_document(tables, []), Table)["comparisons"].frame.iloc[0]
    assert [frame["A"], frame["Better"], frame["Δρ"]] == ["strong", "strong", -given.difference]
    assert frame["95% interval"] == f"{-given.high:.3f} to {-given.low:.3f}"


def test_large_sweep_is_marked_and_has_no_winner(create_tables):
    swept = {f"unitedmet(dimensions={n})": n / 100 for n in range(1, 41)}
    tables = create_tables(swept | {"random": 0}, targets=["lung"], swept=list(swept))
    document = build_benchmark_document(tables, [])
    frame = get_blocks(document, Table)
    assert frame["leaderboard"].frame["Verdict"].tolist() == ["swept"] * 40 + ["floor"]
    assert set(frame["all_pairs"].frame["Better"]) == {"not ranked"}
    texts = {
        text.get_text() for text in get_blocks(document, Figure)["rho_by_method"].figure().texts
    }
    assert sum(text.startswith("unitedmet") for text in texts) == 17
    assert {"unitedmet(dimensions=40) †", "random"} <= texts


def test_method_swept_under_one_splitter_still_wins_under_another(create_tables):
    tables = create_tables({"a": 0.4, "b": 0.1}, splitters=["x", "y"], targets=["lung"])
    tables["leaderboard"].loc[0, "swept"] = True
    frame = get_blocks(build_benchmark_document(tables, []), Table)["all_pairs"].frame
    assert frame[["A", "Better"]].to_numpy().tolist() == [["a †", "not ranked"], ["a", "a"]]


def test_figures_are_per_study(create_tables):
    document = build_benchmark_document(
        create_tables({"a": 0.3}, ["one", "two"], targets=["lung"]), []
    )
    assert {"leaderboard-one", "leaderboard-two"} <= get_blocks(document, Figure).keys()
    splitters = get_blocks(document, Table)["leaderboard"].frame["Splitter"]
    assert splitters.tolist() == ["one: held_out", "two: held_out"]


def test_report_lists_only_errors_when_every_fit_failed(create_tables, tmp_path):
    document = build_benchmark_document(
        create_tables({"a": 0.3}, targets=["x"], failed=[("a", "x")]), []
    )
    write_document(document, tmp_path)
    assert [section.title for section in document.sections] == [
        "Main table",
        "Leaderboard",
        "Failed fits",
        "Sources",
    ]
    assert "went wrong" in (tmp_path / "report.html").read_text()


def test_report_without_results_keeps_the_notes(create_tables):
    document = build_benchmark_document(
        dict.fromkeys(create_tables(), pd.DataFrame()), ["All skipped."]
    )
    assert (document.lead, document.notes) == (["There are no results."], ["All skipped."])


ALL_TARGETS = ("lung", "blood")
CASES = {
    "a clear lead": (
        {"mean_rho": {"a": 0.4, "b": 0.2, "random": 0}},
        ["winner", "behind", "floor"],
        "a wins",
    ),
    "a narrow lead": (
        {"mean_rho": {"a": 0.4, "b": 0.37, "random": 0}},
        ["highest", "close", "floor"],
        "not clearly ahead of b",
    ),
    "no skill": ({"mean_rho": {"a": 0.02, "random": 0}}, ["highest", "floor"], "not clearly above"),
    "under the floor": ({"mean_rho": {"a": -0.2, "random": 0}}, ["behind", "floor"], "not clearly"),
    "no rival": ({"mean_rho": {"a": 0.4}}, ["highest"], "a has mean ρ"),
    "a sweep": (
        {"mean_rho": {"a": 0.4, "b": 0.2, "random": 0}, "swept": ["a", "b"]},
        ["swept", "swept", "floor"],
        "inflated",
    ),
    "a sweep and a ranked method": (
        {"mean_rho": {"a": 0.4, "b": 0.2, "random": 0}, "swept": ["a"]},
        ["swept", "winner", "floor"],
        "b wins",
    ),
    "a failed fit": (
        {"mean_rho": {"a": 0.4, "random": 0}, "failed": [("a", "lung")]},
        ["partial", "floor"],
        "no method finished",
    ),
    "nothing but failures": (
        {"mean_rho": {"a": 0.4}, "failed": [("a", target) for target in ALL_TARGETS]},
        ["failed"],
        "every fit failed",
    ),
}


@pytest.mark.parametrize(("settings", "expected", "phrase"), CASES.values(), ids=CASES)
def test_verdict_is_winner_only_for_a_significant_ranked_lead(
    create_tables, settings, expected, phrase
):
    document = build_benchmark_document(create_tables(**settings))
    finding = document.lead[0]
    assert get_verdicts(document) == expected
    assert phrase in finding
    assert ("wins" in finding) == ("winner" in expected)


def test_verdicts_are_per_splitter(create_tables):
    tables = create_tables({"a": 0.4, "b": 0.2}, splitters=["x", "y"])
    tables["leaderboard"].loc[3, "behind_best"] = False
    assert get_verdicts(build_benchmark_document(tables)) == [
        "winner",
        "behind",
        "highest",
        "close",
    ]


def test_findings_group_many_studies_by_outcome(create_tables):
    tables = create_tables({"a": 0.4, "b": 0.1}, studies=["one", "two", "three"], splitters="xy")
    tables["leaderboard"].loc[1, "behind_best"] = False
    assert build_benchmark_document(tables).lead == [
        "x: a wins on two and three. a is highest, but not a clear winner, on one.",
        "y: a wins on all 3 studies.",
    ]


LONG_LABEL = "unitedmet(dimensions=60,learning_rate=0.001,schedule=published)"


def test_print_results_writes_one_line_per_method_to_a_pipe(create_tables, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    tables = create_tables({LONG_LABEL: 0.4, "random": 0})
    print_results(tables)
    (line,) = (line for line in capsys.readouterr().out.splitlines() if LONG_LABEL in line)
    assert f"{tables['leaderboard']['mean_rho'][0]:.3f}" in line
    assert line.split()[-1] == "winner"


def test_print_results_wraps_only_the_label_at_80_columns(create_tables, read_terminal):
    tables = create_tables({LONG_LABEL: 0.4, "random": 0}, metabolites=5000)
    print_results(tables)
    output = read_terminal()
    assert max(map(len, output.splitlines())) <= 80
    for row in tables["leaderboard"].itertuples():
        assert f"{row.low:.3f} to {row.high:.3f}" in output
        assert f"{row.well_predicted}/10000" in output


def test_report_patterns_cover_every_written_file(full_report, large_tables):
    paths = [path.relative_to(full_report) for path in full_report.rglob("*.*")]
    document = build_benchmark_document(large_tables)
    paths += [Path(f"figures/{name}.png") for name in get_blocks(document, Figure)]
    paths += [Path(f"tables/{name}.tex") for name in get_blocks(document, Table)]
    assert [path for path in paths if not any(map(path.full_match, REPORT_PATTERNS))] == []


def test_untested_comparison_is_not_called_close(create_tables):
    tables = create_tables({"a": 0.4, "b": 0.1})
    tables["leaderboard"].loc[1, ["tested", "behind_best"]] = False
    tables["overall"].loc[0, ["low", "high", "sample_q", "winner"]] = [np.nan, np.nan, np.nan, ""]
    document = build_benchmark_document(tables)
    assert get_verdicts(document) == ["highest", "untested"]
    assert "testing it against b needs more repeats" in document.lead[0]
    assert get_blocks(document, Table)["comparisons"].frame["Better"].tolist() == ["not tested"]


@pytest.mark.parametrize(
    ("selected", "other", "header"),
    [("mean", "paper", "In 90% of repeats"), ("paper", "mean", "Mean per repeat")],
)
def test_leaderboard_shows_both_well_predicted_counts(create_tables, selected, other, header):
    tables = create_tables({"a": 0.4})
    board = tables["leaderboard"]
    board["well_predicted"] = board[f"well_predicted_{selected}"]
    table = get_blocks(build_benchmark_document(tables), Table)["leaderboard"]
    assert table.frame["Well predicted"].item() == f"{board['well_predicted'].item()} of 60"
    assert table.frame[header].item() == board[f"well_predicted_{other}"].item()
    assert ("90%" in table.caption) == (selected == "paper")


def test_class_table_holds_each_methods_mean_rho(report):
    tables, document = report
    frame = get_blocks(document, Table)["classes"].frame.set_index("Class")
    for _, row in tables["classes"].iterrows():
        assert frame.loc[row["class"], row["method"]] == row["mean_rho"]


def test_calibration_table_holds_the_coverage_at_each_level(report):
    row = get_blocks(report[1], Table)["calibration"].frame.iloc[0]
    assert [row["Method"], row["50%"], row["95%"]] == ["unitedmet", 0.5**1.5, 0.95**1.5]


def test_importance_lists_signed_predictors_for_the_best_metabolite_first(report):
    tables, document = report
    best = tables["importance"].nlargest(1, "rho")["metabolite"].item()
    row = get_blocks(document, Table)["importance"].frame.iloc[0]
    assert row["Metabolite"] == best
    assert row["Top predictors"].startswith("C18:1 LPC (−); 5'-AMP (+); ")


def test_sources_cite_each_study_with_its_terms(large_tables):
    sources = build_benchmark_document(large_tables).sections[-1]
    assert len(sources.blocks) == 5
    assert sources.blocks[2] == "rat: Author et al., rat. Terms: CC BY."


def test_critical_difference_diagram_draws_the_given_ranks_and_groups(large_tables):
    figures = get_blocks(build_benchmark_document(large_tables), Figure)
    panel = figures["critical_difference"].figure().axes[0]
    ranking = large_tables["ranking"].query("splitter == 'held_out'")
    assert [line.get_xdata()[0] for line in panel.lines[1:]] == ranking["mean_rank"].tolist()
    bars = [segment[:, 0] for segment in panel.collections[0].get_segments()]
    np.testing.assert_allclose(bars, ranking[["mean_rank", "group_end"]].dropna(), atol=0.15)


def test_win_rate_figure_colors_each_pair_by_its_rate(large_tables):
    panel = get_blocks(build_benchmark_document(large_tables), Figure)["win_rates"].figure().axes[0]
    levels = panel.collections[-1].get_array()
    assert (levels[0, -1], levels[-1, 0]) == (2, -2)
    np.testing.assert_array_equal(levels, -levels.T)


def test_ranking_is_omitted_for_one_study(report):
    assert "Ranking" not in [section.title for section in report[1].sections]


def test_report_without_figures_imports_no_matplotlib(create_tables, tmp_path):
    """Nor does a report whose figures are all unchanged."""
    tables = create_tables({"a": 0.3}, targets=["lung"])
    write_benchmark_report(tables, [], tmp_path / "first")
    pd.to_pickle(tables, tmp_path / "tables.pickle")
    script = """if True:
        import sys, pandas
        from metbench.reports.benchmark import write_benchmark_report
        tables = pandas.read_pickle("tables.pickle")
        write_benchmark_report(tables, [], "plain", figures=False)
        write_benchmark_report(tables, [], "second", previous="first")
        assert "matplotlib" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert not (tmp_path / "plain" / "figures").exists()
    assert "figures/" not in (tmp_path / "plain" / "report.md").read_text()
    for path in (tmp_path / "first").rglob("*.*"):
        copy = tmp_path / "second" / path.relative_to(tmp_path / "first")
        assert copy.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("change", ["data", "edited file", "missing file"])
def test_figure_is_redrawn_after_a_change(create_tables, tmp_path, change):
    def write_leaderboard_figure(name, previous=None):
        figure = get_blocks(build_benchmark_document(tables), Figure)["leaderboard"]
        document = Document("", [], [Section("", [figure])])
        write_document(document, tmp_path / name, previous=previous)
        return tmp_path / name / "figures" / "leaderboard.png"

    tables = create_tables({"a": 0.3}, targets=["lung"])
    first = write_leaderboard_figure("first")
    original = first.read_bytes()
    if change == "data":
        tables["leaderboard"]["high"] += 0.1
    elif change == "edited file":
        first.write_bytes(original + b"edited")
    else:
        first.unlink()
    second = write_leaderboard_figure("second", previous=tmp_path / "first").read_bytes()
    assert second == write_leaderboard_figure("expected").read_bytes()
    assert (second == original) == (change != "data")
