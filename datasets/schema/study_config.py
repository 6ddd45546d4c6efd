"""The model of study.yaml, which declares what a study's tables cannot say themselves."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from metbench.datasets.schema.errors import InputError, format_validation_error
from metbench.datasets.schema.units import (
    METABOLITE_UNITS,
    RNA_UNITS,
    MetaboliteNormalization,
    MetaboliteUnits,
    RnaUnits,
)

_NULLS = ("", "null", "~")
_CHOICE = BeforeValidator(lambda value: str(value).lower().replace("normalised", "normalized"))

Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Text = Annotated[
    str, BeforeValidator(lambda v: "; ".join(map(str, v)) if isinstance(v, list) else str(v))
]


class CohortConfig(BaseModel):
    """The keys that may be set for the whole study or for one cohort. None means not declared."""

    model_config = ConfigDict(frozen=True)

    rna_units: Annotated[RnaUnits, _CHOICE] | None = None
    metabolite_units: Annotated[MetaboliteUnits, _CHOICE] | None = None
    metabolite_normalization: Annotated[MetaboliteNormalization, _CHOICE] = "tic"
    zeros: Annotated[Literal["not_detected", "values"], _CHOICE] | None = None
    genes_in_rows: bool | None = None
    metabolites_in_rows: bool | None = None
    rna_id_column: str | None = None
    metabolite_id_column: str | None = None
    rna_sheet: str | None = None
    metabolite_sheet: str | None = None
    ignore_columns: Names = ()
    keep_columns: Names = ()
    decimal_mark: Literal[".", ","] | None = None
    source: Text = ""
    citation: Text = ""
    terms: Text = ""
    name: Text = ""
    description: Text = ""
    notes: Text = ""

    @model_validator(mode="before")
    @classmethod
    def _validate_keys(cls, mapping: Any) -> Any:
        if mapping is None or mapping in _NULLS:
            return {}
        if not isinstance(mapping, dict):
            raise ValueError(f"{mapping!r} is not `key: value`, with a space after the colon")
        for key in mapping:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. Use one of: {', '.join(cls.model_fields)}")
        return {key: value for key, value in mapping.items() if value not in _NULLS}


class StudyConfig(CohortConfig):
    """The content of study.yaml: the cohorts' defaults, their exceptions and the study's keys."""

    cohorts: dict[str, CohortConfig] = {}
    by_subject: bool | None = None
    subject_ids: Annotated[Literal["study", "cohort"], _CHOICE] | None = None
    covariates: Names = ()
    reference_cohorts: Names = ()
    isotope_reference: str | None = None
    min_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.1

    @classmethod
    def read(cls, path: Path, cohorts: Collection[str]) -> Self:
        """Read and validate study.yaml.

        Parameters
        ----------
        path
            The file.
        cohorts
            The names that its key `cohorts` may list.

        Returns
        -------
        The validated content.
        """
        try:
            # BaseLoader keeps every scalar as text: a cohort may be called 007 or no.
            config = cls.model_validate(yaml.load(path.read_bytes(), yaml.BaseLoader))
        except (yaml.YAMLError, OSError) as error:
            raise InputError(f"{path} is not valid YAML. {' '.join(str(error).split())}") from error
        except ValidationError as error:
            raise InputError(f"{path}: {format_validation_error(error)}") from None
        for name in config.cohorts:
            if name not in cohorts:
                raise InputError(f"{path}: unknown cohort {name!r}. Use: {', '.join(cohorts)}.")
        return config

    def get_cohort_config(self, name: str, has_metabolites: bool, path: Path) -> CohortConfig:
        """Merge a cohort's keys with the study's, and require its units.

        Parameters
        ----------
        name
            The cohort.
        has_metabolites
            Whether it needs `metabolite_units`.
        path
            The study.yaml to name in the error.

        Returns
        -------
        The keys that apply to the cohort.
        """
        overrides = self.cohorts.get(name, CohortConfig()).model_dump(exclude_unset=True)
        config = self.model_copy(update=overrides)
        required = {"rna_units": RNA_UNITS, "metabolite_units": METABOLITE_UNITS * has_metabolites}
        for key, choices in required.items():
            if choices and getattr(config, key) is None:
                raise InputError(
                    f"{path} does not declare the {key} of cohort {name!r}. "
                    f"Add the line `{key}: {' | '.join(choices)}`, with one of these."
                )
        return config

    def join_text(self, key: str) -> str:
        """Join the distinct values of `source`, `citation` or `terms` of the study and cohorts."""
        texts = (getattr(config, key) for config in (self, *self.cohorts.values()))
        return "; ".join(dict.fromkeys(filter(None, texts)))
