"""A COBRA model as the arrays that E-flux needs: its stoichiometry, medium and gene rules."""

import ast
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from metbench.datasets.schema.errors import InputError, import_extra

MODEL_READERS = {".json": "load_json_model", ".mat": "load_matlab_model"}
MODEL_READERS |= dict.fromkeys([".sbml", ".xml", ".xml.gz"], "read_sbml_model")
MODEL_READERS |= dict.fromkeys([".yaml", ".yml"], "load_yaml_model")
GROWTH_REACTIONS = ("biomass_reaction", "BIOMASS_reaction")  # Recon3D's objective is maintenance.
MAX_FLUX = 1000.0  # COBRA's convention for an unbounded reaction.
SILENT_FRACTION = 0.02  # Of the typical subunit of the same complex.
NUTRIENTS = {  # Metabolites by their BiGG and VMH identifiers.
    "glucose and oxygen": "glc_D o2",
    "amino acids": "ala_L arg_L asn_L asp_L cys_L gln_L glu_L gly his_L ile_L leu_L lys_L met_L "
    "phe_L pro_L ser_L thr_L trp_L tyr_L val_L",
    "vitamins": "aqcobal ascb_L btn chol fol inost ncam pnto_R pydxn retinol ribflv thm",
    "water and salts": "ca2 cl co2 fe2 fe3 h h2o hco3 k na1 nh4 pi so4",
    # Recon3D cannot make the generic acyl groups of its phospholipids, nor grow without them.
    "fatty acids": "Rtotal Rtotal2 Rtotal3 lnlc lnlnca",
}


@dataclass(frozen=True, eq=False)
class Network:
    """A metabolic network on a medium.

    Parameters
    ----------
    stoichiometry
        Metabolites × reactions.
    reactions
        By reaction: `name`, `subsystem`, `lower`, `upper`, `objective`, and `uptake`, which marks
        the boundary reactions that can import a metabolite.
    """

    stoichiometry: sparse.csc_array
    reactions: pd.DataFrame


def read_model(source: Any) -> Any:
    """Read a COBRA model.

    Parameters
    ----------
    source
        A MATLAB, SBML, JSON or YAML file, or a `cobra.Model`.

    Returns
    -------
    The `cobra.Model`.
    """
    cobra = import_extra("cobra", "flux")
    if isinstance(source, cobra.Model):
        return source
    path = Path(source).expanduser()
    readers = [name for suffix, name in MODEL_READERS.items() if path.name.lower().endswith(suffix)]
    if not readers or not path.is_file():
        raise InputError(
            f"{path}: {'no such file' if readers else 'unknown model format'}. "
            f"Set analysis.model to a COBRA model that ends in {', '.join(MODEL_READERS)}."
        )
    logger = logging.getLogger("cobra")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)  # Its warnings concern annotations that E-flux does not use.
    try:
        return getattr(cobra.io, readers[0])(str(path))
    except Exception as error:  # Each format's parser has its own exceptions.
        raise InputError(f"{path}: cobrapy cannot read this model ({error}).") from error
    finally:
        logger.setLevel(previous_level)


def build_network(
    model: Any, objective: str | None = None, medium: Sequence[str] | None = None
) -> Network:
    """Extract the network of a model, which is not modified.

    Parameters
    ----------
    model
        A `cobra.Model`.
    objective
        The reaction to maximize; by default growth, else the model's objective.
    medium
        The boundary reactions that are open for uptake; by default those of `NUTRIENTS`.

    Returns
    -------
    The network.
    """
    util = import_extra("cobra", "flux").util
    reactions = pd.DataFrame(
        [(r.name, *map(float, r.bounds)) for r in model.reactions],
        index=pd.Index([r.id for r in model.reactions], name="reaction"),
        columns=["name", "lower", "upper"],
    ).replace({np.inf: MAX_FLUX, -np.inf: -MAX_FLUX})
    reactions.insert(1, "subsystem", get_subsystems(model))
    if objective := objective or next((r for r in GROWTH_REACTIONS if r in reactions.index), None):
        weights = {objective: 1.0}
    else:
        sign = 1 if model.objective_direction == "max" else -1
        weights = {r.id: sign * w for r, w in util.linear_reaction_coefficients(model).items()}
    reactions["objective"] = [float(weights.get(name, 0)) for name in reactions.index]
    if not reactions["objective"].any():
        raise InputError(
            f"The model has no {f'reaction {objective!r}' if objective else 'objective'}. "
            f"Set analysis.objective to a reaction's ID, such as {reactions.index[-1]}."
        )

    allowed = _find_medium([reaction.id for reaction in model.boundary], medium)
    reactions["uptake"] = False
    for reaction in model.boundary:
        # `A <=>` imports A in the backward direction, `<=> A` in the forward direction.
        side, sign = ("lower", -1) if reaction.reactants else ("upper", 1)
        limit = sign * reactions.at[reaction.id, side]
        if allowed is not None:
            limit = (limit or MAX_FLUX) if reaction.id in allowed else min(limit, 0)
        reactions.at[reaction.id, side] = sign * limit
        reactions.at[reaction.id, "uptake"] = limit > 0
    reactions["lower"] = reactions[["lower", "upper"]].min(axis=1)  # A forced uptake was closed.
    return Network(sparse.csc_array(util.create_stoichiometric_matrix(model, "dok")), reactions)


def get_subsystems(model: Any) -> pd.Series:
    """List the subsystem of each reaction.

    Parameters
    ----------
    model
        A `cobra.Model`.

    Returns
    -------
    The subsystem's name, or an empty string, by reaction ID.
    """
    # SBML stores subsystems only as groups.
    grouped = {member.id: group.name for group in model.groups[::-1] for member in group.members}
    return pd.Series({r.id: r.subsystem or grouped.get(r.id, "") for r in model.reactions})


def compute_reaction_expression(
    model: Any, scaled: pd.DataFrame, symbols: Mapping[str, str], ignore_silent: bool = True
) -> tuple[pd.DataFrame, list[str]]:
    """Evaluate each reaction's gene rule: the minimum over AND, the sum over OR.

    A gene that was not measured sets no limit. It is ignored as a subunit of a complex, and as an
    isozyme it leaves the reaction unbounded.

    Parameters
    ----------
    model
        A `cobra.Model`.
    scaled
        Samples × genes.
    symbols
        The column of `scaled` for a gene ID of the model, where the ID and name do not match one.
    ignore_silent
        Ignore the subunits that would close a reaction in most samples. Recon3D lists
        tissue-specific isoforms, such as COX7B2 and COX8C of complex IV, as required subunits.

    Returns
    -------
    Samples × the reactions that expression bounds, with NaN where it sets no bound; and the
    reactions whose silent subunits were ignored.
    """
    spellings, columns = {name.casefold(): name for name in scaled.columns}, {}
    for gene in model.genes:
        names = (symbols.get(gene.id, ""), gene.id, gene.name or "")
        columns[gene.id] = next(filter(None, (spellings.get(n.casefold()) for n in names)), None)
    used = scaled[sorted(set(filter(None, columns.values())))].fillna(np.inf)
    levels = {name: column.to_numpy() for name, column in used.items()}
    levels[None] = np.full(len(scaled), np.inf)

    def evaluate(rule: Any, relax: bool) -> dict[Any, np.ndarray]:
        """Return each distinct isozyme's level. Recon3D lists a gene once per transcript."""
        if isinstance(rule, ast.Name):
            return {columns[rule.id]: levels[columns[rule.id]]}
        parts = [evaluate(part, relax) for part in rule.values]
        if isinstance(rule.op, ast.Or):
            return {key: level for part in parts for key, level in part.items()}
        subunits: dict[Any, Any] = {frozenset(part): sum(part.values()) for part in parts}
        if relax:
            subunits = _drop_silent_subunits(subunits)
        if len(subunits) == 1:
            return next(part for part in parts if frozenset(part) in subunits)
        return {frozenset(subunits): np.min(list(subunits.values()), axis=0)}

    bounds, reopened = {}, []
    for name, rule in ((r.id, r.gpr.body) for r in model.reactions if r.gpr.body):
        bounds[name] = sum(evaluate(rule, relax=False).values())
        if ignore_silent and any(isinstance(node, ast.And) for node in ast.walk(rule)):
            # If another isozyme keeps the reaction open, the silent complex really is absent.
            relaxed = sum(evaluate(rule, relax=True).values())
            if np.median(bounds[name]) < SILENT_FRACTION * np.median(relaxed):
                bounds[name] = relaxed
                reopened.append(name)
    table = pd.DataFrame(bounds, scaled.index).replace(np.inf, np.nan).dropna(axis=1, how="all")
    if table.empty:
        raise InputError(
            f"The RNA table's genes ({', '.join(scaled.columns[:3])}) bound no reaction of the "
            f"model, whose genes are like {', '.join(list(columns)[:3]) or 'none at all'}. "
            "Set analysis.genes to a table with the columns gene_id and symbol."
        )
    return table, reopened


def _drop_silent_subunits(subunits: dict[Any, np.ndarray]) -> dict[Any, np.ndarray]:
    """Drop those whose median is negligible beside the typical one, if any is expressed."""
    medians = np.median(list(subunits.values()), axis=1)
    expressed = medians[(medians > 0) & np.isfinite(medians)]
    threshold = SILENT_FRACTION * np.median(expressed) if len(expressed) else 0
    return dict(compress(subunits.items(), medians >= threshold))


def _find_medium(boundary: list[str], medium: Sequence[str] | None) -> set[str] | None:
    """Return the boundary reactions that are open for uptake; `None` keeps the model's bounds."""
    if medium is not None:
        if unknown := sorted(set(medium) - set(boundary)):
            raise InputError(
                f"analysis.medium: the model has no exchange reaction {unknown[0]!r}. "
                f"Name its boundary reactions, such as {', '.join(boundary[:3])}."
            )
        return set(medium)
    # `EX_glc_D[e]`, `EX_glc_D(e)` and `EX_glc__D_e` all exchange `glc_D`.
    matches = filter(None, (re.fullmatch(r"EX_(.+)(\[e\]|\(e\)|_e)", name) for name in boundary))
    exchanged = {match[0]: match[1].replace("__", "_") for match in matches}
    nutrients = " ".join(NUTRIENTS.values()).split()
    allowed = {name for name, metabolite in exchanged.items() if metabolite in nutrients}
    return allowed if "glc_D" in exchanged.values() else None  # Other IDs would match no nutrient.
