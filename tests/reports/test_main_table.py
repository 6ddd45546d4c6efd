import re
import shutil
import subprocess

import pytest

from metbench.reports.benchmark import build_benchmark_document, print_results
from metbench.reports.renderers.latex import render_latex_table
from metbench.reports.renderers.markdown import render_markdown_table

PARTIAL = "This run covers 1 of the experiment's 4 targets."
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="pdflatex or pdftotext is not installed",
)


def get_main_table(tables, **options):
    return build_benchmark_document(tables, **options).sections[0].blocks[0]


def compile_main_table(tables, directory):
    """Return the log and the text of the table in a plain article."""
    (directory / "table.tex").write_text(render_latex_table(get_main_table(tables)))
    source = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}"
    (directory / "paper.tex").write_text(source + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout
    command = ["pdftotext", "-layout", "paper.pdf", "-"]
    return result.stdout, subprocess.check_output(command, cwd=directory, encoding="utf-8")


def test_main_table_has_each_score_in_its_cell(large_tables):
    grid = get_main_table(large_tables)
    cells = {label.removesuffix(" (baseline)"): row for label, row in grid.rows}
    for row in large_tables["main_table"].itertuples():
        cell = cells[row.method][grid.columns.index((row.study, row.splitter))]
        assert float(cell.text) == pytest.approx(row.mean_rho, abs=5e-4)
        assert cell.bold == (row.rank == 1)
        assert cell.mark == {"better": "↑", "worse": "↓", "": ""}[row.versus_baseline]
        assert float(cells[row.method][-1].text) == pytest.approx(row.mean_rank, abs=5e-3)
    mean_ranks = [float(row[-1].text) for row in cells.values()]
    assert mean_ranks == sorted(mean_ranks)


def test_caption_names_studies_targets_repeats_and_baseline(create_tables):
    tables = create_tables(studies=["one", "two"], splitters="xy", baseline="lasso")
    rows = tables["main_table"]
    is_smaller = (rows["study"] == "two") & (rows["splitter"] == "y")
    rows.loc[is_smaller, ["target_names", "repeats"]] = ["lung", 3]
    caption = get_main_table(tables).caption
    assert "one (lung, blood); two, x (lung, blood); two, y (lung)." in caption
    assert "with 3 to 5 repeats" in caption
    assert "above, below lasso" in caption


def test_unranked_rows_are_in_parentheses_and_never_bold(create_tables):
    failed = [("c", "lung"), ("d", "lung"), ("d", "blood")]
    tables = create_tables({"a": 0.6, "b": 0.2, "c": 0.5, "d": 0.1}, swept=["a"], failed=failed)
    text = re.sub(r"\d\.\d{3}", "ρ", render_markdown_table(get_main_table(tables)))
    assert text.splitlines()[-4:] == [
        "| b | **ρ** | **1.00** |",
        "| a † | (ρ) | – |",
        "| c | (ρ) | – |",
        "| d | failed | – |",
    ]


def test_chosen_row_states_the_number_of_settings_tried(create_tables, capsys):
    tables = create_tables({"a(n=1)": 0.4, "a(n=2)": 0.3}, swept=["a(n=2)"])
    for name in ("leaderboard", "main_table"):
        tables[name]["settings_tried"] = 7
    document = build_benchmark_document(tables)
    assert [label for label, _ in get_main_table(tables).rows] == [
        "a(n=1) (7 settings tried)",
        "a(n=2) †",
    ]
    assert "chosen from 7 settings" in document.lead[0]
    print_results(tables)
    assert re.search(r"a\(n=1\) +7 ", capsys.readouterr().out)


@pytest.mark.parametrize("splitters", ["x", "xy"])
def test_partial_run_is_stated_in_every_output(create_tables, capsys, splitters):
    tables = create_tables(splitters=splitters)
    document = build_benchmark_document(tables, partial=PARTIAL)
    assert (document.title, document.lead[0]) == ("Benchmark on toy (partial run)", PARTIAL)
    assert f"\\caption{{{PARTIAL}" in render_latex_table(document.sections[0].blocks[0])
    print_results(tables, partial=PARTIAL)
    assert capsys.readouterr().out.count(PARTIAL) == 1


def test_terminal_wraps_the_main_table_without_losing_a_cell(large_tables, read_terminal):
    print_results(large_tables)
    table = read_terminal().partition("which predicts noise.")[2]
    assert max(map(len, table.splitlines())) <= 80
    printed = " ".join(line for line in table.splitlines() if line.startswith("mirth"))
    expected = large_tables["main_table"].query("method == 'mirth'")["mean_rho"]
    assert re.findall(r"-?0\.\d{3}", printed) == [f"{rho:.3f}" for rho in expected]


@needs_latex
def test_latex_fits_16_methods_by_20_columns_on_one_page(large_tables, tmp_path):
    log, text = compile_main_table(large_tables, tmp_path)
    assert not re.search("Overfull|too large", log)
    assert "(1 page" in log
    assert len(re.findall(r"0\.\d{3}", text)) == 16 * 20


@needs_latex
@pytest.mark.parametrize("studies", [["toy"], ["ccle(reference_studies=[tumours])", "α&%", "c"]])
def test_latex_fits_long_and_special_names(create_tables, special_names, tmp_path, studies):
    methods = [*special_names, "unitedmet(dimensions=60,learning_rate=0.001,schedule=published)"]
    splitters = ["held_out(by_subject=false)", "feature_mask", "sample_mask", "kfold"]
    mean_rho = dict.fromkeys(methods, -0.2)
    tables = create_tables(mean_rho, studies, splitters, ["#1"], 8, baseline="<b>")
    log, text = compile_main_table(tables, tmp_path)
    assert not re.search("Overfull|too large", log)
    assert "[red]a|b" in text
