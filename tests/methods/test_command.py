import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from metbench.methods import Command, cohort_ranks

COPY_A_GENE = """
import csv, sys
from pathlib import Path

directory = Path(sys.argv[-1])
def read(name):
    return list(csv.reader((directory / name).open(encoding="utf-8")))[1:]

first_gene = {row[0]: row[1] for row in read("rna.csv")}
metabolites = [row[0] for row in read("target_metabolites.csv")][::-1]
seed = (directory / "seed.txt").read_text().strip()
for name in "mean", "sd":
    with (directory / f"{name}.csv").open("w", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["", *metabolites])
        for (sample,) in read("target_samples.csv")[::-1]:
            value = seed if name == "sd" else first_gene[sample]
            table.writerow([sample] + [value] * len(metabolites))
print(*sys.argv[1:-1], sep="\\n", flush=True)
print(directory, file=sys.stderr)
"""


def run_python(code):
    return Command([sys.executable, "-c", code])


def write_mean(text):
    return run_python(f"import sys; open(sys.argv[1] + '/mean.csv', 'w').write({text!r})")


@pytest.fixture
def one_by_two(three_cohorts):
    return replace(
        three_cohorts,
        target_samples=three_cohorts.target_samples[:1],
        target_metabolites=three_cohorts.target_metabolites[[0, 2]],
    )


def test_command_preserves_labels_numbers_and_arguments(
    three_cohorts, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    Path("my method.py").write_text(COPY_A_GENE)
    method = Command([sys.executable, "my method.py", "$HOME; *", 3])
    prediction = method.predict(three_cohorts)
    assert prediction.mean.columns.equals(three_cohorts.target_metabolites)
    assert all(
        column.equals(three_cohorts.rna["G0"].iloc[:15]) for _, column in prediction.mean.items()
    )
    assert (prediction.sd == three_cohorts.seed).all(axis=None)
    *arguments, directory = prediction.extras["output"]["line"]
    assert arguments == ["$HOME; *", "3"]
    assert "$HOME; *" in capsys.readouterr().out
    assert not Path(directory).exists()


@pytest.mark.skipif(shutil.which("Rscript") is None, reason="R is not installed")
def test_r_example_equals_the_ridge_of_scikit_learn(three_cohorts):
    script = Path(__file__).parents[2] / "examples" / "ridge.R"
    prediction = Command(["Rscript", script, 2]).predict(three_cohorts)
    cohorts = three_cohorts.samples["cohort"]
    genes = cohort_ranks(three_cohorts.rna, cohorts) - 0.5
    levels = cohort_ranks(three_cohorts.metabolites, cohorts) - 0.5
    for metabolite in levels.columns.drop("absent"):
        y = levels[metabolite].dropna()
        expected = Ridge(2, fit_intercept=False).fit(genes.loc[y.index], y).predict(genes[:15])
        assert prediction.mean[metabolite].to_numpy() == pytest.approx(expected)
    assert prediction.mean["absent"].isna().all()
    assert prediction.sd is None
    assert "Predicted 7 metabolites in 15 samples" in prediction.extras["output"]["line"].tolist()


@pytest.mark.parametrize("empty", ["", "NA", "NaN"])
def test_command_reads_empty_cells_as_nan_and_ignores_other_labels(one_by_two, empty):
    mean = write_mean(f"id,NA,5'-AMP,extra\n7,0,0,0\n007,{empty},2,0\n").predict(one_by_two).mean
    np.testing.assert_array_equal(mean, [[2, np.nan]])


def test_command_failure_shows_the_status_and_the_last_output(one_by_two):
    code = "import os; os.write(2, b'line\\n' * 99_999 + b'out of \\xff luck'); exit(3)"
    with pytest.raises(
        RuntimeError, match=r"status 3\. Its last output:(\nline){19}\nout of . luck"
    ):
        run_python(code).predict(one_by_two)
    with pytest.raises(RuntimeError, match=r"wrote no mean\.csv"):
        run_python("pass").predict(one_by_two)


LEAVE_FILES = """
import pathlib, shutil, sys

directory = pathlib.Path(sys.argv[-1])
(directory / "model").mkdir()
shutil.copy(directory / "metabolite_annotations.csv", directory / "model" / "samples.csv")
(directory / "mean.csv").write_text(",5'-AMP,NA\\n007,1,2\\n")
(directory / "importance.csv").write_text(",NA\\nG3,-0.5\\n")
"""


@pytest.mark.parametrize("status", [0, 1])
def test_command_passes_annotations_and_keeps_the_files_it_leaves(one_by_two, tmp_path, status):
    annotations = pd.DataFrame({"class": ["Nucleotide"]}, ["5'-AMP"])
    problem = replace(one_by_two, metabolite_annotations=annotations, output_directory=tmp_path)
    with pytest.raises(RuntimeError) if status else nullcontext():
        run_python(f"{LEAVE_FILES}sys.exit({status})").predict(problem)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert (tmp_path / "model/samples.csv").read_text() == "metabolite,class\n5'-AMP,Nucleotide\n"


def test_command_reads_importance(one_by_two):
    assert run_python(LEAVE_FILES).predict(one_by_two).importance.to_dict() == {"NA": {"G3": -0.5}}


def test_command_stores_the_head_and_tail_of_a_long_output(one_by_two):
    method = run_python(f"{LEAVE_FILES}print(*range(5000), 'x' * 9999, sep='\\n')")
    lines = method.predict(one_by_two).extras["output"]["line"].tolist()
    assert lines[999:1002] == ["999", "[3001 lines omitted]", "4001"]
    assert lines[-2:] == ["4999", "x" * 1000]


def test_command_declares_its_inputs_only_with_files():
    assert not Command([sys.executable]).declares_inputs
    assert Command([sys.executable], files=[]).declares_inputs
    assert Command([sys.executable], files=[__file__]).declares_inputs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",5'-AMP,NA\n7,1,2\n", "has no row '007'"),
        (",X5..AMP,NA\n007,1,2\n", 'has no column "5\'-AMP".*check.names'),
        (",5'-AMP,NA,NA\n007,1,2,3\n", "repeats the column 'NA'"),
        (",5'-AMP,NA\n007,high,2\n", "table of numbers.*high"),
        ("", "table of numbers"),
    ],
)
def test_command_explains_an_invalid_mean_csv(one_by_two, text, message):
    with pytest.raises(ValueError, match=f"mean.csv.*{message}"):
        write_mean(text).predict(one_by_two)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Rscript ridge.R"], "must be a list"),
        ([[]], "command is empty"),
        ([["no-such-program"]], "no-such-program.*PATH"),
        ([[sys.executable], ["absent.R"]], "files lists absent.R"),
    ],
)
def test_command_rejects_invalid_settings(arguments, message):
    with pytest.raises(ValueError, match=message):
        Command(*arguments)
