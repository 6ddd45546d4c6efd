"""The manual says what is true: its examples run, and its links resolve."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest

REPOSITORY = Path(__file__).parents[2]
PAGES = [
    *REPOSITORY.glob("*.md"),
    *REPOSITORY.glob("docs/**/*.md"),
    REPOSITORY / "reports/results/README.md",
]


def read_code_blocks(page):
    """Return the language and the text of each fenced block."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_examples(page, metbench_cli, *overrides):
    """Write each block that names a file, and run each command with the `overrides` of `run`."""
    for language, text in read_code_blocks(REPOSITORY / "docs" / page):
        if language in ("python", "yaml"):
            file = Path(re.search(r"^# (\S+)$", text, re.MULTILINE)[1])
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        elif language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                if program == "python":
                    runpy.run_path(*arguments)
                else:
                    metbench_cli(*arguments, "figures=false", *overrides * (arguments[0] == "run"))


def test_tutorial_takes_a_torch_model_to_the_main_table(metbench_cli, search_runs, client):
    sys.path.insert(0, str(Path.cwd()))
    run_examples("tutorial.md", metbench_cli, "targets=[cohort_c]", "repeats=2", "tuning.trials=2")
    table = pd.read_csv("outputs/tutorial/main_table.csv").set_index("method")
    assert table.at["My network", "mean_rho"] > table.at["random", "mean_rho"] + 0.1
    assert "My network" in Path("outputs/tutorial/tables/main_table.tex").read_text()
    fit = next(
        fit for fit in search_runs("fit", "tutorial") if fit.data.params["method"] == "network"
    )
    assert len(client.get_metric_history(fit.info.run_id, "loss")) > 5
    assert "weights.pt" in {file.path for file in client.list_artifacts(fit.info.run_id)}


def test_examples_of_extending_run(metbench_cli):
    run_examples("extending.md", metbench_cli, "targets=[cohort_c]", "repeats=1")
    board = pd.read_csv("outputs/metbench/leaderboard.csv").set_index(["splitter", "method"])
    for score in ("mean_rho", "metric:top"):
        assert board[score]["held_out", "mine(genes=10)"] > board[score]["held_out", "random"]
    assert board["mean_rho"]["normals", "ridge"] > 0.2
    assert pd.read_csv("outputs/kernels/leaderboard.csv")["method"].tolist() == ["svr", "random"]
    assert (
        pd.read_csv("outputs/curve/sweeps.csv")
        .sort_values("value")["mean_rho"]
        .is_monotonic_increasing
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_resolve_to_a_file_and_its_heading(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())
    ):
        file = page.parent / path if path else page
        assert file.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
