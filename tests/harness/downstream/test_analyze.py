"""The output directory of an analysis."""

from dataclasses import dataclass, replace
from typing import ClassVar

import pandas as pd
import pytest

from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.analyze import analyze, write_analysis
from metbench.harness.downstream.inputs import Inputs, read_inputs
from metbench.harness.outputs import hash_file
from metbench.reports.document import Document


@dataclass
class Echo:
    """An analysis that returns its input under each name in `outputs`."""

    name: ClassVar[str] = "echo"
    table_names: ClassVar[str] = "echo metabolites"

    outputs: tuple[str, ...] = ("echo",)
    run_count: int = 0

    def run(self, inputs):
        self.run_count += 1
        return dict.fromkeys(self.outputs, inputs.metabolites)

    def build_document(self, tables):
        return Document("Echo", [], [])

    def create_example(self):
        return Inputs(pd.DataFrame({"a": [0.5]})), self


class OtherEcho(Echo):
    name = "other"


def write_table(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"sample,a,b\ns1,{value},1\ns2,2,3\n")
    return read_inputs(path)


def read_value(directory):
    return pd.read_csv(directory / "echo.csv")["a"][0]


def test_analyze_refuses_to_overwrite_an_input_before_it_runs(tmp_path):
    inputs, analysis = write_table(tmp_path / "metabolites.csv", 7), Echo()
    content = (tmp_path / "metabolites.csv").read_text()
    with pytest.raises(InputError, match=r"metabolites\.csv was not written by metbench"):
        analyze(analysis, inputs, tmp_path)
    assert analysis.run_count == 0
    assert (tmp_path / "metabolites.csv").read_text() == content


def test_analyze_replaces_the_results_of_a_corrected_file_as_one_unit(tmp_path):
    out = tmp_path / "out"
    analyze(Echo(("echo", "metabolites")), write_table(tmp_path / "a.csv", 7), out)
    (out / "notes.txt").write_text("mine")
    analyze(Echo(), write_table(tmp_path / "a.csv", 8), out)
    assert read_value(out) == 8
    assert not (out / "metabolites.csv").exists()
    assert (out / "notes.txt").exists()


def test_analyze_keeps_the_previous_results_if_writing_fails(tmp_path):
    inputs = write_table(tmp_path / "a.csv", 7)
    analyze(Echo(), inputs, tmp_path / "out")
    with pytest.raises(ValueError, match="null"):
        analyze(Echo(("echo", "\0")), write_table(tmp_path / "a.csv", 8), tmp_path / "out")
    assert read_value(tmp_path / "out") == 7


def test_analyze_refuses_to_replace_the_results_of_other_inputs_or_analyses(tmp_path):
    out, inputs = tmp_path / "out", write_table(tmp_path / "one" / "a.csv", 7)
    analyze(Echo(), inputs, out)
    for analysis, other, message in [
        (Echo(), write_table(tmp_path / "two" / "a.csv", 8), r"holds the results of .*one"),
        (Echo(), replace(inputs, paths={}), "<DataFrame"),
        (Echo(), None, "simulated example would replace"),
        (OtherEcho(), inputs, "another kind"),
    ]:
        with pytest.raises(InputError, match=message):
            write_analysis(analysis, other, out)
        assert analysis.run_count == 0
    assert read_value(out) == 7


def test_analyze_identifies_a_dataframe_by_its_content(tmp_path):
    table = pd.DataFrame({"a": [1.0, 2.0]})
    for _ in range(2):
        analyze(Echo(), Inputs(table.copy()), tmp_path)
    with pytest.raises(InputError, match="holds the results"):
        analyze(Echo(), Inputs(table + 1), tmp_path)


def test_default_directory_replaces_the_example_and_keeps_inputs_apart(tmp_path):
    def write(inputs):
        return write_analysis(Echo(), inputs, tmp_path / "echo", is_default=True).directory

    first, second = write_table(tmp_path / "a.csv", 7), write_table(tmp_path / "b.csv", 8)
    assert write(None) == write(first) == tmp_path / "echo"
    assert write(second) == write(second) != write(None)
    assert [read_value(tmp_path / "echo"), read_value(write(second))] == [7, 8]


def write_format_1_outputs(out):
    out.mkdir()
    (out / "echo.csv").write_text("a\n1\n")
    (out / "report.html").write_text("")
    (out / ".report-files").write_text(f"{hash_file(out / 'report.html')}  report.html\n")


@pytest.mark.parametrize("origin", ["default directory", "explicit out", "format 1"])
def test_default_directory_is_copied_before_its_results_are_replaced(tmp_path, origin):
    out = tmp_path / "echo"
    if origin == "format 1":
        write_format_1_outputs(out)
    else:
        write_analysis(Echo(), write_table(tmp_path / "a.csv", 1), out, origin != "explicit out")
    for _ in range(2):
        write_analysis(Echo(), write_table(tmp_path / "a.csv", 8), out, is_default=True)
    [backup] = tmp_path.glob("echo-earlier-*")
    assert [read_value(backup), read_value(out)] == [1, 8]


def test_analyze_recognizes_the_outputs_of_the_released_version(tmp_path):
    out, inputs = tmp_path / "out", write_table(tmp_path / "a.csv", 7)
    write_format_1_outputs(out)
    with pytest.raises(InputError, match="another command"):
        analyze(OtherEcho(), inputs, out)
    analyze(Echo(), inputs, out)
    assert read_value(out) == 7
