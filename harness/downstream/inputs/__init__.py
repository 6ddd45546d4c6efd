"""The input of an analysis: samples × features tables and the samples' annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from metbench.datasets.schema import barcodes
from metbench.datasets.schema.errors import InputError
from metbench.harness.downstream.base import Tables, TableSource
from metbench.harness.downstream.inputs import clinical, reading


@dataclass(frozen=True, eq=False)
class Inputs:
    """Tables on their original scale, with NaN for empty cells, and their annotations.

    A method that takes `index`, the samples of interest, returns those of them that have a value.
    `setting` is the key that an error message tells the user to change.

    Parameters
    ----------
    metabolites, rna
        Samples × features.
    layers
        Further such tables, by name.
    samples
        Annotations. They are completed to a row for each sample of any table, with a `subject`.
    notes
        What was changed in reading the files, for the report.
    paths
        The absolute path of each table that was read from a file.
    """

    metabolites: pd.DataFrame | None = None
    rna: pd.DataFrame | None = None
    layers: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    notes: Sequence[str] = ()
    paths: Mapping[str, Path] = field(default_factory=dict)

    def __post_init__(self) -> None:
        ids = [sample for table in self.tables.values() for sample in table.index]
        samples = self.samples.reindex(list(dict.fromkeys(ids)) or self.samples.index)
        listed = clinical.parse_categories(samples.get("subject", pd.Series()))
        subjects = [str(barcodes.get_patient(s) or listed.get(s, s)) for s in samples.index]
        object.__setattr__(self, "samples", samples.assign(subject=subjects))

    @property
    def tables(self) -> Tables:
        """Every table by name: `rna`, `metabolites`, then the layers."""
        tables = {"rna": self.rna, "metabolites": self.metabolites, **self.layers}
        return {name: table for name, table in tables.items() if table is not None}

    @property
    def subjects(self) -> pd.Series:
        """The subject of every sample."""
        return self.samples["subject"]

    def get_table(self, name: str) -> pd.DataFrame:
        """Return the table `name`, which the analysis requires."""
        if name not in self.tables:
            raise InputError(f"This analysis needs a table of {name}. Give it with {name}=FILE.")
        return self.tables[name]

    def get_shared_samples(self, names: Sequence[str], skip_empty: bool = False) -> pd.Index:
        """Return the sorted samples of all tables in `names`, less empty rows if `skip_empty`."""
        if not names:
            raise InputError("This analysis needs a table. Give rna=, metabolites= or layers=.")
        tables = {name: self.get_table(name) for name in names}
        rows = [t.index[t.notna().any(axis=1)] if skip_empty else t.index for t in tables.values()]
        index = pd.Index(sorted(set(rows[0]).intersection(*rows)))
        if index.empty:
            ids = "; ".join(f"{name} has {table.index[0]!r}" for name, table in tables.items())
            raise InputError(f"The tables share no sample ID ({ids}). Give them the same IDs.")
        return index

    def get_column(self, name: str | None, index: pd.Index, setting: str = "group") -> pd.Series:
        """Return the annotation `name`, matched case-insensitively, as strings."""
        columns = list(self.samples.columns)
        matches = [c for c in columns if str(c).casefold() == str(name).casefold()]
        if name is None or (name not in columns and len(matches) != 1):
            problem = "No column is named" if name is None else f"There is no column {name!r}"
            raise InputError(
                f"{problem} for analysis.{setting}. The samples table (samples=FILE) has: "
                f"{', '.join(map(str, columns))}. Name one with analysis.{setting}=COLUMN."
            )
        return clinical.parse_text(self.samples.loc[index, name if name in columns else matches[0]])

    def get_groups(self, name: str | None, index: pd.Index, setting: str = "group") -> pd.Series:
        """Return the annotation `name` as two or more categories, the reference first."""
        groups = clinical.parse_categories(self.get_column(name, index, setting))
        if groups.nunique() < 2:
            content = f"one group only, {groups.iloc[0]!r}," if len(groups) else "no value"
            raise InputError(
                f"In the samples table, column {name!r} has {content} for these {len(index)} "
                f"samples. Name a column with two groups or more: analysis.{setting}=COLUMN."
            )
        return groups

    def get_survival(self, time: str | None, event: str | None, index: pd.Index) -> pd.DataFrame:
        """Return the columns `time` and `event` (bool). `index` has one sample per patient."""
        times, events = self.get_column(time, index, "time"), self.get_column(event, index, "event")
        survival = clinical.parse_survival(times, events)
        if not survival["event"].any():
            raise InputError(
                f"In the samples table, none of these {len(index)} samples has both a time in "
                f"{time!r} and an event in {event!r}. Check analysis.time and analysis.event."
            )
        return survival

    def get_covariates(self, names: Sequence[str], index: pd.Index) -> pd.DataFrame:
        """Return the annotations `names` as numeric columns for all of `index`, NaN if missing."""
        parts = [pd.DataFrame(index=index)]
        for name in names:
            parts.append(clinical.encode_covariate(self.get_column(name, index, "covariates")))
            if parts[-1].empty:
                raise InputError(
                    f"In the samples table, column {name!r} is empty or the same for all these "
                    f"{len(index)} samples. Remove it from analysis.covariates."
                )
        return pd.concat([part.reindex(index) for part in parts], axis=1)

    def select_tumors(self, index: pd.Index) -> pd.Index:
        """Return the tumors, by TCGA sample type or annotation; all if no normal is marked."""
        annotated = set(clinical.find_tumors(self.samples))
        types = {sample: barcodes.get_sample_type(sample) for sample in index}
        tumors = index[[s in annotated if code is None else code < 10 for s, code in types.items()]]
        return index if tumors.empty else tumors

    def select_one_per_subject(self, index: pd.Index) -> pd.Index:
        """Return each subject's first sample by ID, which in TCGA is the primary tumor."""
        return self.subjects.loc[index.sort_values()].drop_duplicates().index

    def select_patients(self, index: pd.Index) -> pd.Index:
        """Return one tumor per subject: the samples for tests of survival and mutations."""
        return self.select_one_per_subject(self.select_tumors(index))


def read_inputs(
    metabolites: TableSource | None = None,
    rna: TableSource | None = None,
    layers: Sequence[TableSource] | Mapping[str, TableSource] | None = None,
    samples: TableSource | Sequence[TableSource] | None = None,
    reliable_only: bool = True,
) -> Inputs:
    """Read the inputs of an analysis from files or DataFrames.

    Parameters
    ----------
    metabolites, rna
        Samples × features tables.
    layers
        Further tables. Each is named after its file, unless this is a mapping from names.
    samples
        One or several tables of samples or of patients. The default is the `samples.csv` in a
        cohort's directory or in the output of `metbench impute`.
    reliable_only
        Of a table that `metbench impute` wrote, use only the reliable metabolites.

    Returns
    -------
    Inputs
        The tables with their joined annotations.
    """
    sources = {k: v for k, v in {"metabolites": metabolites, "rna": rna}.items() if v is not None}
    sources |= reading.name_layers(layers)
    sheets = reading.read_sheets(samples, sources.values())
    notes: list[str] = []
    tables, embedded_sheets = reading.read_tables(sources, sheets, reliable_only, notes)
    annotations = clinical.join_sheets([*embedded_sheets, *sheets], tables.values(), notes)
    tables = reading.drop_annotation_columns(tables, annotations, notes)
    metabolite_table, rna_table = tables.pop("metabolites", None), tables.pop("rna", None)
    paths = {
        k: Path(v).expanduser().resolve() for k, v in sources.items() if isinstance(v, str | Path)
    }
    return Inputs(metabolite_table, rna_table, tables, annotations, notes, paths)
