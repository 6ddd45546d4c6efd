"""The agreement of downstream analyses between predicted and measured metabolites."""

from collections.abc import Iterator

import pandas as pd

from metbench.reports.benchmark.annotation import TASK, Tables, create_table
from metbench.reports.document import Block

_ROW = [*TASK, "method"]


def build_downstream(tables: Tables) -> Iterator[Block]:
    """Yield a table per analysis, with each method's mean over repeats and targets."""
    if (table := tables["downstream"]).empty:
        return
    introduction = (
        "Each analysis ran on the measured metabolites and on each method's prediction; the"
        " measures say how far the two agree. Correlations and the adjusted Rand index (ari) are 1"
        " when they agree fully and 0 by chance."
    )
    if table["method"].eq("rna_alone").any():
        introduction += (
            " A prediction adds nothing to the RNA that it came from, so rna_alone is the mark to"
            " beat."
        )
    yield introduction
    mean_rho = tables["summary"].set_index([*_ROW, "target"])["mean_rho"]
    for analysis, scores in table.astype({"value": float}).groupby("analysis", sort=False):
        by_target = (
            scores.groupby([*_ROW, "measure", "target"], sort=False)["value"].mean().dropna()
        )
        if by_target.empty:
            yield f"{analysis} could not be scored on any target."
            continue
        rows = scores.drop_duplicates(_ROW)
        # rna_alone has no `order`, so it sorts last.
        rows = rows.assign(task=pd.factorize(rows["task_label"])[0]).sort_values(["task", "order"])
        rows = rows.set_index(_ROW, drop=False)
        means = by_target.groupby([*_ROW, "measure"]).mean().unstack()
        # Average ρ over the same targets: an analysis may apply to only some of them.
        rho = mean_rho.reindex(by_target.index.droplevel("measure").unique()).groupby(_ROW)
        columns = {
            "Method": rows["label"].astype(object).fillna(rows["method"]),
            "Targets": rho.size(),
            "Mean ρ": rho.mean(),
            **{measure: means[measure] for measure in by_target.index.unique("measure")},
        }
        caption = f"{analysis}: means over repeats and targets. downstream.csv has each target."
        yield create_table(f"downstream-{analysis}", rows, columns, caption)
