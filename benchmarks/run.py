"""Every speed target beside its peer, as one Markdown table.

    python benchmarks/run.py [--adelie PYTHON] [--data DIRECTORY]

`--adelie` adds that peer: see lasso_speed.py. `--data` names the directory that holds
`kirc_multiomics`, `flux` and `kidney_targets`, and adds `subtypes` and E-flux.
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path

import lasso_speed
import mirth_speed
import pandas as pd
import unitedmet_speed

from metbench.reports.document import Table
from metbench.reports.renderers.markdown import render_markdown_table


def measure_speeds(adelie: str | None, data: Path | None) -> pd.DataFrame:
    rows = [*unitedmet_speed.measure(), *lasso_speed.measure(adelie), *mirth_speed.measure()]
    if data:
        import flux_speed
        import subtypes_speed

        rows += [*subtypes_speed.measure(data), *flux_speed.measure(data)]
    table = pd.DataFrame(rows)
    ours, theirs = table["ours_seconds"], table["peer_seconds"]
    return table[["what", "peer"]].assign(
        metbench=ours.map(_format_seconds),
        theirs=theirs.map(_format_seconds),
        ratio=(theirs / ours).map("{:.1f}×".format),
        target=table["target"].map("{}×".format),
    )


def _format_seconds(value: float) -> str:
    return f"{value:.3g} s" if value < 1000 else f"{value:,.0f} s"


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("--adelie", metavar="PYTHON", help="an interpreter that has adelie")
    parser.add_argument("--data", metavar="DIRECTORY", type=Path, help="the public data")
    options = parser.parse_args()
    print(render_markdown_table(Table("speed", measure_speeds(options.adelie, options.data))))
