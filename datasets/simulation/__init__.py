"""A simulated study, drawn from a mixture of mechanisms so that it favors no method's model."""

from collections.abc import Mapping
from string import ascii_lowercase
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, ConfigDict, Field, Strict
from pydantic.dataclasses import dataclass

from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.study import SIMULATED_SOURCE, Study
from metbench.datasets.schema.units import ISOTOPE_UNITS, MetaboliteUnits, RnaUnits
from metbench.datasets.simulation import model

_FROM_NUMPY = BeforeValidator(lambda x: x.item() if isinstance(x, np.generic) else x)
_Integer = Annotated[int, Strict(), _FROM_NUMPY]
_Number = Annotated[float, Strict(), _FROM_NUMPY]
_CohortSize = Annotated[_Integer, Field(ge=2, le=20_000)]


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Simulation:
    """The settings of a simulated study.

    Parameters
    ----------
    samples
        The size of each cohort: `cohort_a`, `cohort_b` and so on.
    genes, metabolites
        The feature counts. The metabolites are those of all panels together.
    panels
        From a set of cohort letters to the number of metabolites that exactly those cohorts
        measure. None draws random panels that partly overlap.
    programmes
        The number of latent processes that drive both genes and metabolites.
    noise
        The fraction of metabolites that are pure noise.
    paired
        The fraction of samples that belong to a tumor and normal pair.
    batch
        The size of the batch effects, in standard deviations of a metabolite.
    censored
        The mean fraction of cells that are below detection.
    rna_units, metabolite_units
        The units of the tables, as in study.yaml.
    seed
        Determines the whole study.
    """

    samples: Annotated[tuple[_CohortSize, ...], Field(min_length=1, max_length=26)] = (48, 64, 88)
    genes: Annotated[_Integer, Field(ge=2, le=100_000)] = 300
    metabolites: Annotated[_Integer, Field(ge=2, le=20_000)] = 60
    panels: Mapping[str, Annotated[_Integer, Field(ge=0)]] | None = None
    programmes: Annotated[_Integer, Field(ge=1, le=500)] = 6
    noise: Annotated[_Number, Field(ge=0, le=1)] = 0.2
    paired: Annotated[_Number, Field(ge=0, le=1)] = 0.5
    batch: Annotated[_Number, Field(ge=0, le=5)] = 0.2
    censored: Annotated[_Number, Field(ge=0, le=0.5)] = 0.08
    rna_units: RnaUnits = "tpm"
    metabolite_units: MetaboliteUnits = "intensity"
    seed: Annotated[_Integer, Field(ge=0)] = 0

    def __post_init__(self) -> None:
        letters = ascii_lowercase[: len(self.samples)]
        if self.panels is not None and (
            set("".join(self.panels)) != set(letters)
            or sum(self.panels.values()) != self.metabolites
        ):
            raise ValueError(
                f"simulation.panels must assign all {self.metabolites} metabolites to the "
                f"cohorts {', '.join(letters)}. For random panels, set it to null."
            )


def simulate(simulation: Simulation | None = None) -> Study:
    """Draw a study.

    Parameters
    ----------
    simulation
        The settings; None for the defaults.

    Returns
    -------
    A study whose annotations' `class` is the mechanism planted in each metabolite.
    """
    simulation = simulation or Simulation()
    # One stream for each stage, so that changing the units leaves the biology as it is.
    design_rng, biology_rng, instrument_rng = np.random.default_rng(simulation.seed).spawn(3)
    biology = model.Biology.draw(
        design_rng,
        simulation.genes,
        simulation.metabolites,
        simulation.programmes,
        simulation.noise,
    )
    genes, names = _make_labels("G", simulation.genes), _make_labels("m", simulation.metabolites)
    lengths = pd.Series(design_rng.lognormal(7.6, 0.5, len(genes)).round(), genes)
    panels = _draw_panels(simulation, design_rng)
    rna_units, units = simulation.rna_units, simulation.metabolite_units
    cohorts = {}
    for letter, size, panel in zip(ascii_lowercase, simulation.samples, panels, strict=False):
        samples = _make_samples(letter, size, simulation.paired)
        log_rna, signal = biology.draw_cohort(biology_rng, samples, simulation.batch)
        rna_rng, metabolite_rng = instrument_rng.spawn(2)
        rna = pd.DataFrame(log_rna, samples.index, genes, copy=False)
        levels = pd.DataFrame(signal, samples.index, names)
        if units in ISOTOPE_UNITS:
            measured = model.measure_isotopologues(metabolite_rng, levels.loc[:, panel], units)
        else:
            levels = (biology.log_mean + biology.log_sd * levels).loc[:, panel]
            measured = model.measure_levels(metabolite_rng, levels, units, simulation.censored)
        name = f"cohort_{letter}"
        cohorts[name] = Cohort(
            name,
            model.measure_rna(rna_rng, rna, lengths, rna_units),
            measured,
            samples,
            rna_units,
            units,
            gene_lengths=lengths if rna_units == "counts" else None,
        )
    classes, reference = pd.Series(biology.mechanisms, names), None
    if units in ISOTOPE_UNITS:
        classes = pd.concat(classes.add_suffix(f" M+{shift}") for shift in model.MASS_SHIFTS)
        reference = model.ISOTOPE_REFERENCE
    annotations = classes.to_frame("class")
    return Study("simulated", cohorts, annotations, reference, source=SIMULATED_SOURCE)


def _make_labels(prefix: str, count: int) -> pd.Index:
    return pd.Index([f"{prefix}{i + 1:0{len(str(count))}}" for i in range(count)])


def _make_samples(letter: str, size: int, paired: float) -> pd.DataFrame:
    """Make tumors, and a matched normal for the first subjects."""
    pair_count = int(size * paired / 2)
    tumors = _make_labels(letter.upper(), size - pair_count)
    subjects = tumors.append(tumors[:pair_count])
    groups = ["Tumor"] * len(tumors) + ["Normal"] * pair_count
    ids = [f"{subject}-{group[0]}" for subject, group in zip(subjects, groups, strict=True)]
    return pd.DataFrame({"subject": subjects, "group": groups}, index=ids)


def _draw_panels(simulation: Simulation, rng: np.random.Generator) -> np.ndarray:
    """Draw a Boolean cohorts × metabolites array of which cohort measures which."""
    cohort_count, metabolite_count = len(simulation.samples), simulation.metabolites
    if simulation.panels is not None:
        letter_sets, counts = zip(*sorted(simulation.panels.items()), strict=True)
        owners = rng.permutation(np.repeat(letter_sets, counts))
        return np.array([[x in owner for owner in owners] for x in ascii_lowercase[:cohort_count]])
    # A third is on every panel. Of the rest, later cohorts measure more, and each has a cohort.
    probabilities = np.linspace(0.2, 0.55, cohort_count)[:, None]
    measured = rng.random((cohort_count, metabolite_count)) < probabilities
    measured[:, rng.permutation(metabolite_count)[: max(2, metabolite_count // 3)]] = True
    unassigned = np.flatnonzero(~measured.any(axis=0))
    measured[rng.integers(cohort_count, size=len(unassigned)), unassigned] = True
    return measured
