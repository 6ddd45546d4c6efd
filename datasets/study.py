"""Studies: loading one by name or path, and joining others to it as references."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from metbench.datasets.builtin.catalog import STUDIES
from metbench.datasets.loaders.archive import find_archive, read_archive
from metbench.datasets.loaders.directory import find_study_file, read_study_directory
from metbench.datasets.preprocessing.joining import JoinedStudy, join_studies
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError, build_settings
from metbench.datasets.schema.study import Study
from metbench.datasets.schema.units import METABOLITE_NORMALIZATIONS, check_choice
from metbench.datasets.simulation import Simulation, simulate

__all__ = ["Cohort", "JoinedStudy", "Study", "join_reference_studies", "load_study"]


def load_study(
    source: str | Path = "simulated", *, metabolite_normalization: str | None = None, **options: Any
) -> Study:
    """Load a study directory, a public study or a simulated one.

    Parameters
    ----------
    source
        A directory, `simulated`, or the name of a public study, such as `ccle`, which is downloaded
        on first use. An existing directory wins over a public study of its name.
    metabolite_normalization
        `tic`, `pqn` or `none`, for the cohorts in `intensity` units; None for the study's own.
    **options
        For `simulated`, the fields of `Simulation`; for `camp`, those of `Camp`.

    Returns
    -------
    Study
        The study.
    """
    normalization = metabolite_normalization
    if normalization is not None:
        check_choice("metabolite_normalization", normalization, METABOLITE_NORMALIZATIONS, "study")
    resolved = resolve_source(source)
    if isinstance(resolved, Path):
        if options:
            raise InputError(f"The study directory {source} has no option {', '.join(options)}.")
        study = _read_directory(resolved)
    elif resolved == "simulated":
        study = simulate(build_settings(Simulation, "simulation", options))
    else:
        from metbench.datasets.builtin.fetch import load_public_study

        study = load_public_study(resolved, **options)
    return study if normalization is None else _set_normalization(study, normalization)


def resolve_source(source: str | Path) -> str | Path:
    """Decide what the value of `study` refers to.

    Parameters
    ----------
    source
        As for `load_study`. A `Path` always refers to a directory, or to the study.yaml in it.

    Returns
    -------
    str | Path
        `simulated` or a public study's name, as a string; or the `Path` of an existing directory.
    """
    path = Path(source).expanduser()
    directory = path.parent if path.name == "study.yaml" and path.is_file() else path
    if source == "simulated" or (source in STUDIES and not directory.is_dir()):
        return str(source)
    if not directory.is_dir():
        raise InputError(
            f"study: {source} is not a directory. Give a study directory, or one of: simulated, "
            f"{', '.join(STUDIES)}."
        )
    return directory


def join_reference_studies(study: Study, references: Sequence[Study]) -> JoinedStudy:
    """Add other studies' cohorts to a study, as references that are never targets.

    Metabolites match by case, metabolite_names.csv, spelling rules and the RefMet table, which is
    downloaded on first use. Genes match across case and through gene_names.csv. Samples whose IDs
    show that two studies share them get one subject.

    Parameters
    ----------
    study
        The study whose cohorts are the targets.
    references
        The other studies.

    Returns
    -------
    JoinedStudy
        The joined study, the table of all metabolite matches, and the near misses.
    """
    from metbench.datasets.builtin.refmet import load_refmet_names

    return join_studies(study, references, load_refmet_names)


def _read_directory(directory: Path) -> Study:
    if find_study_file(directory) is None:
        if archive := find_archive(directory):
            return read_archive(archive)
        if str(directory) in STUDIES:
            raise InputError(
                f"{directory.absolute()} has no study.yaml, and as a directory it takes precedence "
                f"over the public study {directory}. Add study.yaml, or rename the directory."
            )
    return read_study_directory(directory)


def _set_normalization(study: Study, normalization: str) -> Study:
    cohorts = {
        name: replace(cohort, metabolite_normalization=normalization)
        for name, cohort in study.cohorts.items()
        if cohort.metabolite_units == "intensity"
    }
    if not cohorts:
        raise InputError(
            f"metabolite_normalization applies to metabolite_units `intensity`, which no cohort of "
            f"{study.name!r} has. Remove it."
        )
    return study.with_cohorts(cohorts)
