"""Run `experiment=public`, and refresh reports/results/ and the table in README.md.

    python benchmarks/results.py [--from-store] [--tracking-uri URI]

The fits are stored in outputs/results/, so a second run fits only what has changed.
"""

import re
import shutil
import subprocess
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path

import pandas as pd

REPOSITORY = Path(__file__).resolve().parents[1]
WORK, RESULTS = REPOSITORY / "outputs" / "results", REPOSITORY / "reports" / "results"
PUBLISHED_FILES = (
    *("main_table.csv", "ranking.csv", "win_rates.csv", "leaderboard.csv", "summary.csv"),
    *("overall.csv", "calibration.csv", "studies.csv"),
    *("tables/main_table.tex", "tables/main_table.md", "figures/critical_difference.png"),
)
README_METHODS = ("covary", "ridge", "factor_model", "mlp", "unitedmet", "lasso", "mirth", "random")


def run_command(*arguments: str) -> None:
    status = subprocess.run([Path(sys.executable).with_name("metbench"), *arguments]).returncode
    if status:
        sys.exit(status)


def format_grid(rows: pd.DataFrame) -> str:
    """Return mean ρ as a Markdown table of methods × studies, with the best in bold."""
    text = rows["mean_rho"].map("{:.3f}".format).str.replace("-", "−").replace("−0.000", "0.000")
    rows = rows.assign(cell=text.mask(rows["best"], "**" + text + "**"))
    order = rows.groupby("method")["mean_rho"].mean().sort_values(ascending=False).index
    grid = rows.pivot(index="method", columns="study", values="cell").loc[order]
    lines = [
        ["method", *(f"`{study}`" for study in grid)],
        ["---", *["--:"] * grid.shape[1]],
        *([f"`{method}`", *cells] for method, cells in grid.fillna("").iterrows()),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def replace_section(page: Path, name: str, text: str) -> None:
    """Replace what stands between two `<!-- name -->` lines."""
    marker = f"<!-- {name} -->\n"
    content, count = re.subn(
        f"{marker}.*?{marker}",
        lambda _: f"{marker}\n{text}\n{marker}",
        page.read_text(),
        flags=re.S,
    )
    if count != 1:
        sys.exit(f"{page} needs two lines {marker}")
    page.write_text(content)


def publish_results(directory: Path) -> None:
    for name in PUBLISHED_FILES:
        shutil.copy(directory / name, RESULTS)
    table = pd.read_csv(directory / "main_table.csv")
    for splitter, rows in table.groupby("splitter"):
        replace_section(RESULTS / "README.md", splitter, format_grid(rows))
    headline = table[(table["splitter"] == "held_out") & table["method"].isin(README_METHODS)]
    replace_section(REPOSITORY / "README.md", "results", format_grid(headline))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--tracking-uri", default=f"sqlite:///{WORK / 'mlflow.db'}")
    parser.add_argument(
        "--from-store",
        action="store_true",
        help="fit nothing, and merge the store's runs of the experiment, as after a sweep",
    )
    options = parser.parse_args()
    common = f"tracking_uri={options.tracking_uri}", f"out={WORK / 'report'}"
    if options.from_store:
        run_command("report", "name=public", "baseline=unitedmet", *common)
    else:
        run_command("run", "experiment=public", *common)
    publish_results(WORK / "report")
