"""Metabolic fluxes from RNA, by E-flux on a genome-scale model."""

from dataclasses import replace
from typing import Any, ClassVar

import pandas as pd
from pandas.util import hash_pandas_object
from pydantic.dataclasses import dataclass

from metbench.datasets.io.records import read_records
from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream import examples
from metbench.harness.downstream.base import (
    SETTINGS_CONFIG,
    Fraction,
    Name,
    Names,
    Tables,
    TableSource,
    stack_tables,
)
from metbench.harness.downstream.flux import network, solver
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.statistics.enrichment import run_hypergeometric_test
from metbench.harness.downstream.statistics.group_tests import (
    compare_all_groups,
    compare_two_groups,
)
from metbench.reports.document import Document
from metbench.reports.downstream.flux import build_flux_document


@dataclass(frozen=True, eq=False, config=SETTINGS_CONFIG)
class Flux:
    """Estimates each sample's fluxes, and tests reactions and subsystems between groups.

    Parameters
    ----------
    model
        A COBRA model's file, or a `cobra.Model`.
    genes
        A table of `gene_id` and `symbol`, if the RNA uses neither the model's gene IDs nor names.
    group
        The column to compare; by default `group`, if it has two groups or more.
    anchor
        The gene that is scaled to 1. `None` takes each sample's highest.
    objective
        The reaction to maximize; by default growth, else the model's objective.
    medium
        The boundary reactions that are open for uptake; by default the built-in medium.
    ignore_silent_subunits
        Do not let a subunit that is silent in most samples close a complex. `False` is the paper's
        rule, the plain minimum over the subunits.
    fdr
        The q-value below which a result is significant.
    """

    name: ClassVar[str] = "flux"
    table_names: ClassVar[str] = (
        "flux reaction_expression optima reactions reaction_tests subsystems"
    )

    model: Any = None
    genes: TableSource | None = None
    group: Name | None = None
    anchor: Name | None = "PKM"
    objective: Name | None = None
    medium: Names | None = None
    ignore_silent_subunits: bool = True
    fdr: Fraction = 0.05

    def run(self, inputs: Inputs) -> Tables:
        """Return the result tables for `inputs`, by name."""
        if self.model is None:
            raise InputError("E-flux needs a metabolic model. Give it with analysis.model=FILE.")
        scaled = scale_expression(inputs.get_table("rna").rename(columns=str), self.anchor)
        try:
            groups = inputs.get_groups(self.group or "group", scaled.index)
        except InputError:
            if self.group is not None:
                raise
            groups = None
        symbols, model = self._read_symbols(), network.read_model(self.model)
        fed_network = network.build_network(model, self.objective, self.medium)
        expression, reopened = network.compute_reaction_expression(
            model, scaled, symbols, self.ignore_silent_subunits
        )
        flux, reactions = solver.compute_fluxes(fed_network, expression), fed_network.reactions

        optima = (flux @ reactions["objective"]).to_frame("objective")
        if not optima["objective"].abs().max() > 0:
            raise InputError(
                "On this medium and with this RNA, the model's objective is zero or infeasible in "
                "every sample. List the exchange reactions that it needs in analysis.medium, or "
                "choose another analysis.objective."
            )
        optima["total_flux"] = flux.abs().sum(axis=1, min_count=1)
        if groups is not None:
            optima["group"] = groups
        tables = {"flux": flux, "reaction_expression": expression, "optima": optima}
        tables = {
            k: t.rename_axis(columns=None).reset_index(names="sample") for k, t in tables.items()
        }
        tables["reactions"] = reactions.assign(
            bounded=flux.columns.isin(expression.columns),
            active=(flux.abs() > 0).sum(),
            reopened=flux.columns.isin(reopened),
        ).reset_index()
        if groups is not None:
            layers = {"flux": flux, "expression": expression}
            tables |= self._compare_groups(layers, groups, inputs.subjects, reactions["subsystem"])
        return tables

    def build_document(self, tables: Tables) -> Document:
        """Return the report of the `tables` from `run`."""
        return build_flux_document(tables, self.fdr, self.anchor)

    def create_example(self) -> tuple[Inputs, Flux]:
        """Return simulated inputs, and this analysis with the settings that they need."""
        inputs, model = examples.simulate_glucose_metabolism()
        return inputs, replace(self, model=model, group="group")

    def _read_symbols(self) -> dict[str, str]:
        table, columns = self.genes, ["gene_id", "symbol"]
        if table is None:
            return {}
        table = table if isinstance(table, pd.DataFrame) else read_records(table, required=columns)
        if not set(columns) <= set(table):
            raise InputError("The table in analysis.genes needs the columns gene_id and symbol.")
        symbols = table[columns].dropna().astype(str).drop_duplicates().set_index("gene_id")
        if len(repeated := symbols.index[symbols.index.duplicated()]):
            raise InputError(
                f"analysis.genes gives the gene {repeated[0]!r} two symbols. "
                "Keep the one that the RNA table uses."
            )
        return symbols["symbol"].to_dict()

    def _compare_groups(
        self, layers: Tables, groups: pd.Series, subjects: pd.Series, subsystems: pd.Series
    ) -> Tables:
        levels = list(groups.cat.categories)
        compare = compare_two_groups if len(levels) == 2 else compare_all_groups
        contrast = f"{levels[1]} against {levels[0]}" if len(levels) == 2 else ", ".join(levels)
        by_reaction, by_subsystem = {}, {}
        for layer, table in layers.items():
            # A constant reaction cannot be significant, so it is not in the enrichment's universe.
            known = table.loc[groups.index].dropna(how="all")
            varying = known.loc[:, known.max() - known.min() > 1e-7 * known.abs().max()]
            if varying.empty:
                continue
            tests = compare(varying, groups.loc[varying.index], subjects).rename_axis("reaction")
            tests.insert(0, "subsystem", subsystems)
            by_reaction[layer, contrast] = tests.sort_values("p", kind="stable").reset_index()
            by_subsystem[layer, contrast] = _test_subsystems(varying, tests, self.fdr)
        results = {"reaction_tests": by_reaction, "subsystems": by_subsystem}
        return {
            k: stack_tables(parts, "layer", "contrast") for k, parts in results.items() if parts
        }


def scale_expression(rna: pd.DataFrame, anchor: str | None) -> pd.DataFrame:
    """Scale each sample so that its lowest gene is 0 and the anchor is 1.

    Parameters
    ----------
    rna
        Samples × genes.
    anchor
        A gene's name, in any case. `None` takes each sample's highest gene.

    Returns
    -------
    DataFrame
        The scaled table.
    """
    shifted = rna.sub(rna.min(axis=1), axis=0)
    matches = rna.columns[rna.columns.str.casefold() == str(anchor).casefold()]
    if anchor is not None and matches.empty:
        raise InputError(
            f"The RNA table has no gene {anchor!r} to scale by. Set analysis.anchor to a gene "
            f"that is high in every sample (here {', '.join(rna.min().nlargest(3).index)}), "
            "or to null for each sample's highest."
        )
    span = shifted.max(axis=1) if anchor is None else shifted[matches[0]]
    if not (span > 0).all():
        raise InputError(
            f"The RNA table, sample {(span > 0).idxmin()!r}: {anchor or 'every gene'} is missing "
            "or at the sample's minimum. Remove the sample, or choose another analysis.anchor."
        )
    return shifted.div(span, axis=0)


def _test_subsystems(values: pd.DataFrame, tests: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """Run the hypergeometric test, counting reactions that rank the samples alike only once."""
    # A chain of reactions has one flux, and an enzyme's reactions have one expression. Counted
    # separately, one difference would make its subsystem significant.
    profiles = hash_pandas_object(values.abs().rank().T, index=False).astype(str)
    is_hit, subsystems = tests["q"] < fdr, tests["subsystem"]
    members = profiles[subsystems != ""].groupby(subsystems).unique().to_dict()
    table = run_hypergeometric_test(profiles[is_hit], profiles, members)
    names = tests.index.to_series()[is_hit].sort_index().groupby(subsystems).agg("; ".join)
    table["features"] = names.reindex(table["pathway"], fill_value="").to_numpy(object)
    return table.rename(columns={"pathway": "subsystem", "features": "reactions"})
