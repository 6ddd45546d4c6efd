"""A study: the cohorts that are benchmarked together."""

import copy
import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.names import (
    check_panel,
    get_name_key,
    standardize_name,
    unify_spellings,
)
from metbench.datasets.schema.units import ISOTOPE_UNITS, check_choice

SIMULATED_SOURCE = "Simulated by metbench"


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Cohorts, sorted by name, that use one name for each metabolite.

    Parameters
    ----------
    name
        Labels the study's results.
    cohorts
        Each cohort under its own name.
    annotations
        Indexed by metabolite, with a `class` column.
    isotope_reference
        The isotopologue that the others are divided by.
    min_fraction
        Isotopologues with a smaller mean fraction are dropped.
    notes
        What `metbench check` reports about the study as a whole.
    source, citation, terms
        Where the data come from, what to cite, and the terms of use.
    by_subject
        The study's default, which the `by_subject` of a command overrides.
    subject_ids
        `study` if an ID means one subject in every cohort, `cohort` if each cohort has its own.
    covariates
        The sample annotations that methods may see.
    warnings
        Doubts about the data, which `check`, `run` and the report all state.
    reference_cohorts
        The cohorts that join every split's reference and are never targets.
    synonyms
        From the lower-case synonyms in metabolite_names.csv to the study's names.
    gene_names
        From the gene IDs in gene_names.csv to the symbols that the cohorts use.
    """

    name: str
    cohorts: Mapping[str, Cohort]
    annotations: pd.DataFrame | None = None
    isotope_reference: str | None = None
    min_fraction: float = 0.1
    notes: tuple[str, ...] = ()
    source: str = ""
    citation: str = ""
    terms: str = ""
    by_subject: bool | None = None
    subject_ids: str | None = None
    covariates: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    reference_cohorts: tuple[str, ...] = ()
    synonyms: Mapping[str, str] = field(default_factory=dict)
    gene_names: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._validate_cohorts()
        vars(self)["cohorts"] = _unify_metabolite_names(dict(sorted(self.cohorts.items())))
        doubts = [f"{c.name}: {text}" for c in self.cohorts.values() for text in c.warnings]
        vars(self)["warnings"] = tuple(dict.fromkeys([*self.warnings, *doubts]))
        tracing = self.is_tracing
        names = {get_name_key(name, tracing): name for name in self.metabolites}
        if self.annotations is not None:
            labels = self.annotations.index.map(lambda name: names.get(get_name_key(name, tracing)))
            table = self.annotations.set_axis(labels).loc[labels.notna() & ~labels.duplicated()]
            vars(self)["annotations"] = table.rename_axis("metabolite").sort_index()
        if self.isotope_reference is not None:
            self._set_isotope_reference(names.get(get_name_key(self.isotope_reference, True)))

    def __repr__(self) -> str:
        sample_count = sum(len(cohort.rna) for cohort in self.cohorts.values())
        return (
            f"<Study {self.name!r}: {sample_count} samples, {len(self.metabolites)} metabolites, "
            f"cohorts {', '.join(self.cohorts)}>"
        )

    def _repr_html_(self) -> str:
        table = pd.DataFrame(
            {
                "cohort": f"{name} (reference only)" if name in self.reference_cohorts else name,
                "samples": len(cohort.rna),
                "subjects": cohort.samples["subject"].nunique(),
                "groups": cohort.samples["group"].nunique(),
                "genes": cohort.rna.shape[1],
                "RNA units": cohort.rna_units,
                "metabolites": cohort.metabolites.shape[1],
                "metabolite units": cohort.metabolite_units if cohort.metabolites.size else "",
            }
            for name, cohort in self.cohorts.items()
        )
        details = [("Source", self.source), ("Cite", self.citation), ("Terms", self.terms)]
        details += [("Warning", warning) for warning in self.warnings]
        return (
            f"<div><p><b>Study {html.escape(self.name)}</b>: {len(self.metabolites):,} metabolites"
            f"</p>{table.to_html(index=False, border=0)}"
            + "".join(f"<p><b>{key}:</b> {html.escape(text)}</p>" for key, text in details if text)
            + "</div>"
        )

    @property
    def target_cohorts(self) -> tuple[str, ...]:
        """The names of the cohorts that are not reference-only."""
        return tuple(name for name in self.cohorts if name not in self.reference_cohorts)

    @property
    def metabolites(self) -> pd.Index:
        """The union of the panels, sorted case-insensitively, as each panel is."""
        names = {name for cohort in self.cohorts.values() for name in cohort.metabolites.columns}
        return pd.Index(sorted(names, key=str.casefold), dtype=str)

    @property
    def is_tracing(self) -> bool:
        """Whether the metabolite tables hold isotopologues."""
        return any(
            cohort.metabolite_units in ISOTOPE_UNITS and cohort.metabolites.shape[1]
            for cohort in self.cohorts.values()
        )

    def select(self, names: Iterable[str]) -> Self:
        """Select cohorts.

        Parameters
        ----------
        names
            The cohorts to keep.

        Returns
        -------
        Self
            The study with these cohorts alone.
        """
        selected = [str(name) for name in names]
        for name in selected:
            if name not in self.cohorts:
                raise InputError(
                    f"Study {self.name!r} has no cohort {name!r}. "
                    f"Choose from: {', '.join(self.cohorts)}."
                )
        dropped = tuple(f"{name}: " for name in self.cohorts if name not in selected)
        return replace(
            self,
            cohorts={name: self.cohorts[name] for name in selected},
            reference_cohorts=tuple(name for name in self.reference_cohorts if name in selected),
            notes=tuple(text for text in self.notes if not text.startswith(dropped)),
            warnings=tuple(text for text in self.warnings if not text.startswith(dropped)),
        )

    def with_cohorts(self, cohorts: Mapping[str, Cohort]) -> Self:
        """Replace cohorts without validating the study again.

        Parameters
        ----------
        cohorts
            Cohorts derived from this study's by `hide`, `subset`, `with_genes` or `with_samples`,
            each under its name. The study's other cohorts stay.

        Returns
        -------
        Self
            A copy of the study with these cohorts.
        """
        study = copy.copy(self)
        vars(study)["cohorts"] = dict(sorted({**self.cohorts, **cohorts}.items()))
        return study

    def _validate_cohorts(self) -> None:
        location = f"Study {self.name!r}"
        if not self.cohorts:
            raise InputError(f"{location} has no cohort. Give it at least one.")
        for name, cohort in self.cohorts.items():
            if name != cohort.name:
                raise InputError(
                    f"{location}: the key of cohort {cohort.name!r} must be its name, not {name!r}."
                )
        for name in self.reference_cohorts:
            check_choice("one of reference_cohorts", name, tuple(self.cohorts), location)
        if self.subject_ids is not None:
            check_choice("subject_ids", self.subject_ids, ("study", "cohort"), location)
        if not 0 <= self.min_fraction < 1:
            raise InputError(f"{location}: min_fraction is {self.min_fraction}. Use 0 to under 1.")
        units = {c.metabolite_units for c in self.cohorts.values() if c.metabolites.shape[1]}
        if units & set(ISOTOPE_UNITS) and units - set(ISOTOPE_UNITS):
            raise InputError(f"{location} mixes isotope tracing with levels. Split it in two.")

    def _set_isotope_reference(self, name: str | None) -> None:
        for cohort in self.cohorts.values():
            panel = cohort.metabolites.columns
            if len(panel) and (name not in panel or not self.is_tracing):
                raise InputError(
                    f"Study {self.name!r}: the isotope_reference {self.isotope_reference!r} is "
                    f"not an isotopologue of cohort {cohort.name!r}. In study.yaml, name one that "
                    "every cohort measures, or none."
                )
        vars(self)["isotope_reference"] = name or self.isotope_reference


def _unify_metabolite_names(cohorts: Mapping[str, Cohort]) -> dict[str, Cohort]:
    """Give each metabolite its most frequent spelling."""
    panels: dict[str, dict[str, str]] = {}
    for label, cohort in cohorts.items():
        panel, units = cohort.metabolites.columns.tolist(), cohort.metabolite_units
        check_panel({name: name for name in panel}, units, f"Cohort {label!r}")
        panels[label] = {name: standardize_name(name, units in ISOTOPE_UNITS) for name in panel}
    preferred = unify_spellings(name for panel in panels.values() for name in panel.values())
    return {
        label: cohorts[label].rename_metabolites(
            {old: preferred[new] for old, new in panel.items()}
        )
        for label, panel in panels.items()
    }
