"""The report of `flux`."""

from collections.abc import Iterator

import pandas as pd

from metbench.reports.document import Block, Document, Figure, Section, Table
from metbench.reports.downstream import plots

LAYER_TITLES = {"flux": "Flux", "expression": "Reaction expression, the RNA-alone control"}


def build_flux_document(tables: plots.Tables, fdr: float, anchor: str | None) -> Document:
    """Build the report.

    Parameters
    ----------
    tables, fdr, anchor
        The result tables of the analysis, and its settings.

    Returns
    -------
    The document.
    """
    optima, reactions, anchor = tables["optima"], tables["reactions"], anchor or "the highest gene"
    lead = [
        f"Expression bounds {reactions['bounded'].sum():,} of the model's {len(reactions):,} "
        f"reactions, and {(reactions['active'] > 0).sum():,} carry flux in at least one of the "
        f"{len(optima)} samples. Fluxes are relative: the capacity of {anchor} is 1."
    ]
    if reopened_count := reactions["reopened"].sum():
        lead.append(
            f"In {reopened_count} reactions, subunits that are silent in most samples were ignored "
            "(reopened in reactions.csv). analysis.ignore_silent_subunits=false keeps them."
        )
    if zero_count := (optima["objective"] == 0).sum():
        lead.append(
            f"The objective is zero in {zero_count} of the samples, which usually means that a "
            "gene it needs was not detected. Their fluxes stay in the tests."
        )
    if infeasible_count := optima["objective"].isna().sum():
        lead.append(
            f"No steady state fits {infeasible_count} of the samples, which are not tested."
        )
    sections = [Section("The optimum", list(_build_optimum_blocks(optima, reactions)))]
    if "reaction_tests" in tables:
        for layer, tests in tables["reaction_tests"].groupby("layer", sort=False):
            subsystems = tables["subsystems"][tables["subsystems"]["layer"] == layer]
            lead.append(
                f"{LAYER_TITLES[layer]} ({tests['contrast'].iloc[0]}): {(tests['q'] < fdr).sum():,}"
                f" of the {len(tests):,} reactions that vary differ at q < {fdr:g}, and "
                f"{(subsystems['q'] < fdr).sum()} of {len(subsystems)} subsystems are enriched."
            )
            values = tables["flux" if layer == "flux" else "reaction_expression"]
            panels = {name: _get_points(values[name], optima) for name in tests["reaction"][:6]}
            blocks = _build_test_blocks(layer, panels, tests, subsystems)
            sections.append(Section(LAYER_TITLES[layer], list(blocks)))
        lead.append(
            f"If {anchor} itself differs between the groups, every other "
            "reaction moves the opposite way. Try another analysis.anchor before trusting a sign."
        )
    return Document("Metabolic fluxes", lead, sections)


def _build_optimum_blocks(optima: pd.DataFrame, reactions: pd.DataFrame) -> Iterator[Block]:
    objective = ", ".join(reactions.loc[reactions["objective"] != 0, "reaction"])
    panels = {objective: optima["objective"], "total flux": optima["total_flux"]}
    figure = plots.plot_boxes({k: _get_points(x, optima) for k, x in panels.items()}, "flux")
    yield Figure("optima", figure, "Each sample's maximal objective, and its minimal total flux.")
    medium = reactions.loc[reactions["uptake"], ["reaction", "name", "lower", "upper", "active"]]
    caption = "The reactions that are open for uptake, and in how many samples each is active."
    yield Table("medium", medium, caption, searchable=True)


def _build_test_blocks(
    layer: str, panels: plots.Tables, tests: pd.DataFrame, subsystems: pd.DataFrame
) -> Iterator[Block]:
    figure = plots.plot_boxes(panels, layer)
    yield Figure(f"{layer}_reactions", figure, "The reactions with the smallest p.")
    caption = "The effect is the rank-biserial correlation, or among more than two groups rank R²."
    yield Table(
        f"{layer}_tests", tests.drop(columns=["layer", "contrast"]), caption, searchable=True
    )
    if len(subsystems):
        values = plots.to_log_p(subsystems.set_index("subsystem")["p"][:15])
        caption = "The hypergeometric test. Reactions that rank the samples alike count once."
        yield Figure(f"{layer}_subsystems", plots.plot_bars(values, "−log10 p"), caption)
        yield Table(f"{layer}_subsystems", subsystems.loc[:, "subsystem":"q"], searchable=True)


def _get_points(values: pd.Series, optima: pd.DataFrame) -> pd.DataFrame:
    points = pd.DataFrame({"group": optima.get("group", "all"), "value": values})
    return points.sort_values("group", kind="stable")
