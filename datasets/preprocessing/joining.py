"""Other studies' cohorts, joined to a study as reference-only cohorts."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from metbench.datasets.preprocessing.genes import check_gene_overlap
from metbench.datasets.preprocessing.name_matching import Match, NameMatcher, find_near_misses
from metbench.datasets.schema.barcodes import get_patient, get_specimen
from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study

# Unrelated studies use IDs like S1, Sample_012 or P3-T for different samples.
_GENERIC_ID = re.compile(
    r"[a-z]*\d{0,4}([a-z]|tumou?r|normal|rep\d+)?|[a-z]{0,2}\d{1,3}[a-z]\d{1,2}"
)
_NAME_COLUMNS = ["reference_study", "reference_metabolite", "metabolite"]


@dataclass(frozen=True, eq=False)
class JoinedStudy:
    """A study with its reference studies.

    Parameters
    ----------
    study
        The study, with the added cohorts, named `<study>:<cohort>`, in `reference_cohorts`.
    matches
        One row for each match of two names: `reference_study`, `reference_metabolite`,
        `metabolite`, the `rule` that matched them and their common `key`.
    unmatched
        For each reference study, its unmatched names and those of the study.
    """

    study: Study
    matches: pd.DataFrame
    unmatched: Mapping[str, tuple[set[str], set[str]]]

    @cached_property
    def near_misses(self) -> pd.DataFrame:
        """Similar names that were not matched, most similar first, for a user to review."""
        rows = [
            (reference, reference_name, name, similarity)
            for reference, (reference_names, names) in self.unmatched.items()
            for name, reference_name, similarity in find_near_misses(names, reference_names)
        ]
        table = pd.DataFrame(rows, columns=[*_NAME_COLUMNS, "similarity"])
        return table.sort_values("similarity", ascending=False, kind="stable", ignore_index=True)


def join_studies(
    study: Study,
    references: Sequence[Study],
    load_refmet_names: Callable[[], Iterable[tuple[str, str]]],
) -> JoinedStudy:
    """Add the cohorts of `references` to `study`, under its metabolite and gene names.

    Parameters
    ----------
    study
        The study whose cohorts are the targets.
    references
        The other studies. Each is matched to `study` and to those before it.
    load_refmet_names
        As for `NameMatcher`.

    Returns
    -------
    The joined study, and the record of the matching.
    """
    _check_references(study, references)
    target_names, unmatched = set(study.metabolites), {}
    rows: set[tuple[str, ...]] = set()
    synonyms = {key: name for s in (*references, study) for key, name in s.synonyms.items()}
    matcher = NameMatcher(synonyms, load_refmet_names)
    for reference in references:
        added_names, matches = set(study.metabolites) - target_names, {}
        for name, cohort in reference.cohorts.items():
            panel = set(cohort.metabolites.columns)
            matches[name] = matcher.match(panel, target_names)
            matches[name] |= matcher.match(panel - set(matches[name]), added_names)
        pairs = {pair for panel_matches in matches.values() for pair in panel_matches.items()}
        rows |= {(reference.name, name, *match) for name, match in pairs}
        matched = target_names & {match.name for _, match in pairs}
        if not matched:
            raise InputError(
                f"The reference study {reference.name!r} has no metabolite of {study.name!r}. List "
                "their synonyms in metabolite_names.csv, or remove it from reference_studies."
            )
        reference_names = set(reference.metabolites) - {name for name, _ in pairs}
        unmatched[reference.name] = reference_names, target_names - matched
        summary = f"{len(matched)} of {len(target_names)} metabolites match"
        study = _add_cohorts(
            _qualify_subjects(study), _qualify_subjects(reference), matches, summary
        )
    table = pd.DataFrame(sorted(rows), columns=[*_NAME_COLUMNS, "rule", "key"])
    return JoinedStudy(study, table, unmatched)


def _check_references(study: Study, references: Sequence[Study]) -> None:
    names = [study.name]
    for reference in references:
        if reference.name in names:
            raise InputError(
                f"The study {reference.name!r} is given twice among study and reference_studies. "
                "Remove one, or rename its directory."
            )
        if reference.is_tracing != study.is_tracing:
            raise InputError(
                f"Only one of {study.name!r} and {reference.name!r} is an isotope tracing study. "
                f"Remove {reference.name!r} from reference_studies."
            )
        names.append(reference.name)


def _add_cohorts(
    study: Study, reference: Study, matches: Mapping[str, Mapping[str, Match]], summary: str
) -> Study:
    """Add the reference's cohorts under the study's metabolite names, genes and subjects."""
    genes, (subjects, shared_count) = (
        _match_genes(reference, study),
        _match_subjects(reference, study),
    )
    added = {
        f"{reference.name}:{name}": replace(
            cohort.rename_metabolites({old: match.name for old, match in matches[name].items()}),
            name=f"{reference.name}:{name}",
            rna=cohort.rna.rename(columns=genes),
            samples=cohort.samples.assign(subject=subjects[name]),
            gene_lengths=_rename_lengths(cohort.gene_lengths, genes),
        )
        for name, cohort in reference.cohorts.items()
    }
    note = (
        f"Reference study {reference.name}: {summary}, and IDs show {shared_count} shared samples"
    )
    if clashes := added.keys() & study.cohorts.keys():
        raise InputError(f"Study {study.name!r} already has a cohort {min(clashes)!r}. Rename it.")
    all_cohorts = {**study.cohorts, **added}
    check_gene_overlap({f"cohort {name}": c.rna.columns for name, c in all_cohorts.items()})
    prefixes = tuple(f"{name}: " for name in reference.cohorts)
    warnings = [
        f"{reference.name}:{text}" if text.startswith(prefixes) else f"{reference.name}: {text}"
        for text in reference.warnings
    ]
    return replace(
        study,
        cohorts=all_cohorts,
        reference_cohorts=(*study.reference_cohorts, *added),
        notes=(*study.notes, note),
        warnings=(*study.warnings, *warnings),
    )


def _match_genes(reference: Study, study: Study) -> dict[str, str]:
    """Map the reference's genes to the study's, across case and through gene_names.csv."""
    symbols = {**reference.gene_names, **study.gene_names}
    sides = [
        set().union(*(cohort.rna.columns.tolist() for cohort in side.cohorts.values()))
        for side in (reference, study)
    ]

    def index_by_key(genes: set[str]) -> pd.Series:
        ids = sorted(genes)
        table = pd.Series(ids, [symbols.get(gene, gene).casefold() for gene in ids], dtype=object)
        return table[~table.index.duplicated(keep=False)]

    old, new = index_by_key(sides[0] - sides[1]), index_by_key(sides[1] - sides[0])
    return dict(zip(*old.align(new, join="inner"), strict=True))


def _rename_lengths(lengths: pd.Series | None, genes: Mapping[str, str]) -> pd.Series | None:
    if lengths is None:
        return None
    # The table may also list a new name, for a gene that the cohort does not have.
    return lengths[~lengths.index.isin(list(genes.values()))].rename(index=genes)


def _qualify_subjects(study: Study) -> Study:
    """Prefix subject IDs that are per cohort, so that an ID means one subject in the study."""
    if study.subject_ids != "cohort":
        return study
    cohorts = {
        name: c.with_samples(c.samples.assign(subject=f"{name}/" + c.samples["subject"]))
        for name, c in study.cohorts.items()
    }
    return replace(study, cohorts=cohorts, subject_ids="study")


def _match_subjects(reference: Study, study: Study) -> tuple[dict[str, pd.Series], int]:
    """Assign each reference cohort's subjects, and count the samples that the study has too."""
    known_samples: dict[str, str] = {}
    known_subjects = {}
    for cohort in study.cohorts.values():
        for sample_keys, subject_key, subject in _list_identifiers(cohort):
            known_samples |= dict.fromkeys(sample_keys, subject)
            known_subjects[subject_key] = subject
    known_subjects.pop(None, None)
    shared, linked = {}, dict[str, str]()
    for name, cohort in reference.cohorts.items():
        identifiers = zip(cohort.samples.index, _list_identifiers(cohort), strict=True)
        for sample, (sample_keys, subject_key, subject) in identifiers:
            if found := [known_samples[key] for key in sample_keys if key in known_samples]:
                shared[name, sample] = found[0]
                linked.setdefault(subject, found[0])
            elif subject_key in known_subjects:
                linked.setdefault(subject, known_subjects[subject_key])
    subjects = {
        name: pd.Series(
            {
                sample: shared.get((name, sample), linked.get(label, f"{reference.name}:{label}"))
                for sample, label in cohort.samples["subject"].items()
            }
        )
        for name, cohort in reference.cohorts.items()
    }
    return subjects, len(shared)


def _list_identifiers(cohort: Cohort) -> list[tuple[list[str], str | None, str]]:
    """List each sample's distinctive IDs, its subject's distinctive ID, and its subject."""
    rows = cohort.samples.reindex(columns=["alias", "subject"]).itertuples(name=None)
    return [
        (
            [key for label in (sample, alias) if (key := _get_distinctive_key(label))],
            get_patient(sample) or (None if "/" in subject else _get_distinctive_key(subject)),
            subject,
        )
        for sample, alias, subject in rows
    ]


def _get_distinctive_key(label: object) -> str | None:
    """Reduce an ID to its letters and digits; None if unrelated studies could both use it."""
    if not isinstance(label, str):
        return None
    key = re.sub(r"[\W_]", "", get_specimen(label)).casefold()
    return None if _GENERIC_ID.fullmatch(key) else key
