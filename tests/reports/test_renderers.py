import csv
import io
import re
import shutil
import subprocess
from functools import partial
from xml.etree import ElementTree

import matplotlib.figure
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from metbench.reports.document import Document, Figure, Section, Table
from metbench.reports.formatting import format_frame
from metbench.reports.plotting.images import MIN_FIGURES_PER_PROCESS, render_figures
from metbench.reports.plotting.panels import create_panel_grid
from metbench.reports.plotting.style import create_figure, escape_label
from metbench.reports.renderers.filenames import to_safe_filename
from metbench.reports.renderers.latex import render_latex_table
from metbench.reports.renderers.markdown import render_markdown
from metbench.reports.renderers.spreadsheet import CELLS_PER_BLOCK, write_csv
from metbench.reports.renderers.terminal import print_lines, print_list, print_table
from metbench.reports.renderers.writing import write_document

MARKUP = ["*a*", "_a_", "__a__b", "`a`", "[a](b)", "![a](b)", "a\\", "a\\|b", "&amp;", "~~a~~"]
MARKUP += ["# a", "- a", "+ a", "1. a", "2) a", "---", "> a", "<!-- a", "{a}", "\\input{a}"]


def make_document(*blocks):
    return Document("Title", ["A finding."], [Section("Section", blocks)])


def make_table(name):
    return Table(name, pd.DataFrame({"a": [1]}))


def make_figure(name, title="A plot"):
    figure, axes = create_figure(width=3, height=2)
    axes.plot([1, 2], label=escape_label(title))
    axes.set_title(escape_label(title))
    axes.legend()
    return Figure(name, figure)


def read_files(directory):
    return {p.relative_to(directory).as_posix(): p.read_bytes() for p in directory.rglob("*.*")}


def test_write_document_is_independent_of_time_and_rc_params(tmp_path, monkeypatch):
    write_document(make_document(make_table("t"), make_figure("f")), tmp_path / "a")
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    with matplotlib.rc_context({"savefig.bbox": "tight", "figure.facecolor": "black"}):
        write_document(make_document(make_table("t"), make_figure("f")), tmp_path / "b")
        assert matplotlib.rcParams["figure.facecolor"] == "black"
    files = read_files(tmp_path / "a")
    assert files == read_files(tmp_path / "b")
    assert files.keys() >= {"report.html", "report.md", "tables/t.tex", "tables/t.md"}
    assert files["figures/f.png"].startswith(b"\x89PNG")
    assert files["figures/f.pdf"].startswith(b"%PDF")


def test_figures_drawn_in_parallel_equal_those_drawn_alone():
    sizes = np.linspace(1, 2, 2 * MIN_FIGURES_PER_PROCESS)
    blocks = [Figure("f", partial(matplotlib.figure.Figure, (size, 1))) for size in sizes]
    assert render_figures(blocks) == [render_figures([block])[0] for block in blocks]


def test_write_document_keeps_files_inside_the_directory(tmp_path):
    write_document(make_document(make_table("../../t")), tmp_path / "out")
    assert {path.parent for path in tmp_path.rglob("*.tex")} == {tmp_path / "out" / "tables"}


def test_write_document_refuses_duplicate_names(tmp_path):
    with pytest.raises(ValueError, match="tables/t"):
        write_document(make_document(make_table("t"), make_table("t")), tmp_path)


def test_figures_draw_names_literally(tmp_path):
    block = make_figure("f", r"_$\frac$")  # Not valid as mathematics, and hidden by a legend.
    write_document(make_document(block), tmp_path)
    assert len(block.figure.axes[0].get_legend().get_texts()) == 1


def test_figure_labels_stay_distinct_without_a_font_for_them():
    private_use = "\U0010fffd"
    assert escape_label(f"α {private_use}") == "α [U+10FFFD]"


def test_panel_ticks_are_drawn_at_their_values(tmp_path):
    figure, (panel,) = create_panel_grid([""])
    panel.set(xlim=(-1, 1), ylim=(40, 0))
    write_document(make_document(Figure("f", figure)), tmp_path)
    to_data = figure.transFigure - panel.transData
    positions = {text.get_text(): to_data.transform(text.get_position()) for text in figure.texts}
    assert (positions["−0.5"][0], positions["30"][1]) == pytest.approx((-0.5, 30))


def test_markdown_renders_names_as_plain_text(special_names):
    names = special_names + MARKUP
    text = render_markdown(make_document(*names, Table("t", pd.DataFrame({"name": names, "n": 1}))))
    html = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    page = ElementTree.fromstring(f"<body>{html}</body>")
    assert [paragraph.text for paragraph in page.findall("p")] == ["A finding.", *names]
    assert [row[0].text for row in page.findall("table/tbody/tr")] == names


def test_markdown_reports_truncated_rows():
    text = render_markdown(
        make_document(Table("t", pd.DataFrame({"a": range(99)}), searchable=True))
    )
    assert "| 24 |" in text
    assert "| 25 |" not in text
    assert "first 25 of 99 rows" in text


def test_format_frame_keeps_small_probabilities():
    frame = pd.DataFrame(
        {"rho": [-1e-5, 0.12345], "p": [3e-12, 1.0], "n": [12.0, np.nan], "ok": [True, False]}
    )
    assert format_frame(frame).rows == [
        ("0.000", "3.0e-12", "12", "yes"),
        ("0.123", "1.000", "–", "no"),
    ]


@pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")),
    reason="pdflatex or pdftotext is not installed",
)
def test_latex_tables_compile_with_booktabs_alone(tmp_path, full_report, special_names):
    names = [*special_names, *MARKUP, 'é "ñ" β² µ 肺 a--b', "[x]", "*", "two\n\nlines"]
    names += ["".join(map(chr, range(start, start + 16))) for start in range(0, 0x500, 16)]
    names += ["".join(map(chr, range(start, start + 16))) for start in range(0x2000, 0x2300, 16)]
    frame = pd.DataFrame({"<g>": "#1", "a_&": names})
    tabular = render_latex_table(Table("t", frame, "a\n\\undefined", grouped_by="<g>"))
    tabulars = [tabular, *(path.read_text() for path in sorted(full_report.glob("tables/*.tex")))]
    preamble = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n"
    (tmp_path / "all.tex").write_text(preamble + "\n\n".join(tabulars) + "\\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    compiled = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert compiled.returncode == 0, compiled.stdout
    text = subprocess.check_output(["pdftotext", "all.pdf", "-"], cwd=tmp_path, encoding="utf-8")
    for name in ["C18:1 LPC", "<b>", "α-ketoglutarate", "=1+1", "\\input{a}", "a--b", "[red]a|b"]:
        assert name in text


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_csv_floats_read_back_exactly_across_blocks(tmp_path):
    row_count = CELLS_PER_BLOCK // 5 + 41
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, 4)) * 10.0 ** rng.integers(-300, 300, (row_count, 4))
    values[0] = [np.nan, np.inf, -np.inf, 5e-324]
    frame = pd.DataFrame(
        values, pd.Index([f"s{i}" for i in range(row_count)], name="id"), list("abcd")
    )
    write_csv(frame, tmp_path / "new" / "t.csv", index=True)
    header, *rows = read_rows(tmp_path / "new" / "t.csv")
    assert header == ["id", *frame.columns]
    assert [row[0] for row in rows] == frame.index.tolist()
    parsed = [[float(cell or "nan") for cell in row[1:]] for row in rows]
    np.testing.assert_array_equal(parsed, values)


def test_csv_escapes_formulas_but_not_numbers(tmp_path):
    frame = pd.DataFrame(
        {
            "=a": ["=1+1", "+1", "@x"],
            "mixed": [-1, "-1", None],
            "kind": pd.Categorical(["\tx", "\rx", "a\r=1"]),
            "count": pd.array([-2, None, 3], dtype="Int64"),
            "rho": [-0.5, np.nan, 0.25],
            "ok": [True, False, True],
        },
        index=pd.Index(["-s", "α", "007"], name="@id"),
    )
    write_csv(frame, tmp_path / "t.csv", index=True)
    assert read_rows(tmp_path / "t.csv") == [
        ["'@id", "'=a", "mixed", "kind", "count", "rho", "ok"],
        ["'-s", "'=1+1", "-1", "'\tx", "-2", "-0.5", "True"],
        ["α", "'+1", "'-1", "'\rx", "", "", "False"],
        ["007", "'@x", "", "a\r=1", "3", "0.25", "True"],
    ]


def test_csv_has_numbered_index_levels_in_order_and_arrow_lists(tmp_path):
    index = pd.MultiIndex.from_tuples([("a", "b")], names=[1, 0])
    lists = pd.array([[1, 2]], pd.ArrowDtype(pa.list_(pa.int64())))
    write_csv(pd.DataFrame({"list": lists}, index), tmp_path / "t.csv", index=True)
    header, row = read_rows(tmp_path / "t.csv")
    assert (header, row[:2]) == (["1", "0", "list"], ["a", "b"])
    assert re.findall(r"\d", row[2]) == ["1", "2"]


def test_csv_of_an_empty_table_keeps_its_header(tmp_path):
    write_csv(pd.DataFrame(columns=["a", "b"]), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == b"a,b\n"


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(st.lists(st.text(',;"\n\r a=α', min_size=1), min_size=1, max_size=4))
def test_csv_text_stays_in_its_cell(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    write_csv(pd.DataFrame({"text": texts, "n": 1}), path)
    assert [row[0].removeprefix("'") for row in read_rows(path)[1:]] == texts


def test_terminal_prints_markup_literally(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    print_table(pd.DataFrame({"[/x]": ["[red]a[/red] :smile:"]}), "[bold]title")
    print_lines(["methods=[a,b] [/]", "a\x1b[2Jb"])
    out = capsys.readouterr().out
    for text in ["[/x]", "[red]a[/red] :smile:", "[bold]title", "methods=[a,b] [/]"]:
        assert text in out
    assert "\x1b" not in out


@pytest.mark.parametrize(("is_terminal", "line_count"), [("1", 3), ("0", 1)])
def test_print_list_wraps_items_only_in_a_terminal(capsys, monkeypatch, is_terminal, line_count):
    for name, value in {"TTY_COMPATIBLE": is_terminal, "COLUMNS": "80", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    words = ["[b]2-HG"] * 25
    print_list([" ".join(words)])
    out = capsys.readouterr().out
    assert len(out.strip().splitlines()) == line_count
    assert out.split() == ["-", *words]


def test_terminal_escapes_characters_that_its_encoding_lacks(monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr("sys.stdout", stream)
    print_table(pd.DataFrame({"ρ": ["α"]}))
    assert b"\\u03b1" in stream.buffer.getvalue()


@pytest.mark.parametrize(
    "name", ["lung", "RC18", "held_out", "unitedmet(dimensions=60)", "α", "a b", "v1.2", "console"]
)
def test_safe_filename_keeps_ordinary_names(name):
    assert to_safe_filename(name) == name


def test_safe_filename_keeps_special_names_distinct(tmp_path, special_names):
    names = [*special_names, "", ".", "..", "../up", "/etc/x", "a/b", "a%2Fb", "a_b", "a\\b", "%"]
    names += ["a\0", "a\n", "a.", "a ", "\udcff", "α" * 300, "α" * 300 + "b"]
    for name in names:
        (tmp_path / f"{to_safe_filename(name)}.csv").touch()
        (tmp_path / to_safe_filename(name)).mkdir()
    assert len(list(tmp_path.iterdir())) == 2 * len(names)


@pytest.mark.parametrize("name", ["CON", "nul.csv", "a:b", "a?", "end."])
def test_safe_filename_changes_names_invalid_on_windows(name):
    assert to_safe_filename(name) != name
