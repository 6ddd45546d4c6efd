"""From the settings of a command to its studies and splits; and `get_split`, for one of them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import JoinedStudy, Study, join_reference_studies, load_study
from metbench.harness.config import BenchmarkConfig
from metbench.harness.execution.fingerprint import hash_study
from metbench.harness.execution.object_spec import ObjectSpec
from metbench.harness.splitters import SPLITTERS, KFold, Splitter
from metbench.harness.splitting.masking import get_metabolite_classes
from metbench.harness.splitting.related_samples import resolve_subjects
from metbench.harness.splitting.split import Skip, Split, make_splits
from metbench.harness.tracking.schema import Settings, StudyRecord

type StudySource = Study | str | Path


@dataclass(frozen=True, eq=False)
class SplitStudy:
    """A study with its reference studies joined, its subjects resolved and its splits made."""

    study: Study
    data_hash: str
    """The hash of the data as they were read, before related samples were joined."""
    settings: Settings
    """What distinguishes it from other studies of its name."""
    by_subject: bool
    splits: list[Split]
    skipped: list[Skip]
    notes: list[str]
    joined: JoinedStudy | None
    records: dict[str, StudyRecord]
    """What a run stores about it and about its reference studies, by name."""


def to_study(source: StudySource) -> Study:
    """Load `source`, unless it is a `Study` already."""
    return source if isinstance(source, Study) else load_study(source)


def get_by_subject(study: Study, by_subject: bool | None) -> bool:
    """Return the command's `by_subject` if it is set, else the study's, else True."""
    return study.by_subject is not False if by_subject is None else by_subject


def build_splitter_specs(config: BenchmarkConfig) -> dict[str, ObjectSpec]:
    """Validate the splitters of `config`."""
    splitters = config.splitters.items()
    return {
        name: ObjectSpec.require(value, "mask", f"splitters.{name}") for name, value in splitters
    }


def split_studies(
    sources: StudySource | Sequence[StudySource], config: BenchmarkConfig
) -> list[SplitStudy]:
    """Load and split each study. With several, `cohorts` and `targets` may name those of any."""
    sources = [sources] if isinstance(sources, Study | str | Path) else sources
    studies = [to_study(source) for source in sources]
    names = [study.name for study in studies]
    if not names or len(set(names)) < len(names):
        raise InputError(f"study: give at least one, each with a name of its own, not {names}.")
    available = list(dict.fromkeys(name for study in studies for name in study.cohorts))
    for key, selected in (("cohorts", config.cohorts), ("targets", config.targets)):
        for name in set(selected or ()) - set(available):
            raise InputError(
                f"{key}: {', '.join(names)} has no cohort {name!r}. "
                f"Choose from: {', '.join(available)}."
            )
    references = [to_study(source) for source in config.reference_studies or ()]
    split = []
    for study in studies:
        if any(r.name == study.name and hash_study(r) != hash_study(study) for r in references):
            raise InputError(
                f"reference_studies: another study is named {study.name} too. Rename one."
            )
        cohorts, targets = (
            selected and [name for name in selected if name in study.cohorts]
            for selected in (config.cohorts, config.targets)
        )
        if len(studies) == 1 or [] not in (cohorts, targets):
            selection = study if cohorts is None else study.select(cohorts)
            others = [reference for reference in references if reference.name != study.name]
            split.append(_split_study(selection, others, targets, config))
    return split


def _split_study(
    study: Study, references: list[Study], targets: list[str] | None, config: BenchmarkConfig
) -> SplitStudy:
    splitters = {name: spec.instance for name, spec in build_splitter_specs(config).items()}
    by_subject = get_by_subject(study, config.by_subject)
    settings = config.study_settings.get(study.name, {}) | {
        "cohorts": list(study.cohorts),
        "reference_studies": [reference.name for reference in references],
    }
    joined = join_reference_studies(study, references) if references else None
    data_hash = hash_study(joined.study if joined else study)
    resolved, subject_notes = resolve_subjects(
        joined.study if joined else study, by_subject, splitters
    )
    splits, skipped = make_splits(
        resolved,
        splitters,
        targets=targets,
        seed=config.seed,
        repeats=config.repeats,
        by_subject=by_subject,
        reference_fractions=sorted(set(config.reference_fraction)),
    )
    notes = [*resolved.warnings, *subject_notes]
    records = {r.name: StudyRecord(citation=r.citation, terms=r.terms) for r in references}
    records[study.name] = StudyRecord(
        [asdict(skip) for skip in skipped],
        get_metabolite_classes(resolved),
        notes,
        study.citation,
        study.terms,
        study.by_subject,
    )
    return SplitStudy(
        resolved, data_hash, settings, by_subject, splits, skipped, notes, joined, records
    )


def require_splits(studies: Sequence[SplitStudy]) -> None:
    """Raise an `InputError` with the reasons if no study has a split."""
    if not any(study.splits for study in studies):
        names = ", ".join(study.study.name for study in studies)
        reasons = [str(skip) for study in studies for skip in study.skipped]
        reasons = reasons or ["Name a splitter, and a target that has metabolites."]
        raise InputError("\n".join([f"{names or 'The run'} has nothing to benchmark.", *reasons]))


def get_split(
    study: StudySource,
    splitter: str | Splitter = "held_out",
    target: str | None = None,
    repeat: int = 0,
    seed: int = 0,
    **options: Any,
) -> Split:
    """Return one split, exactly as `metbench run` makes it.

    Parameters
    ----------
    study
        The name of a built-in study, a study directory or a `Study`.
    splitter
        `held_out`, `feature_mask`, `sample_mask`, `kfold`, or a splitter object.
    target
        The cohort to predict. None is the first that has something to score.
    repeat
        The index of the repeat, from 0.
    seed
        The seed of the run.
    **options
        `cohorts`, `by_subject`, `reference_studies` or `reference_fraction`, as in `benchmark`.

    Returns
    -------
    Split
        A method is given its `problem`, and is scored against its `truth`. Under `kfold`, each of
        its `folds` has a problem, and `combine_predictions` joins their predictions.
    """
    splitters = {**SPLITTERS, "kfold": KFold()}
    if isinstance(splitter, str) and splitter not in splitters:
        raise InputError(
            f"splitter: there is no {splitter!r}. Choose from: {', '.join(splitters)}."
        )
    if not isinstance(repeat, int) or repeat < 0:
        raise InputError(f"repeat must be an integer from 0, not {repeat!r}.")
    name = splitter if isinstance(splitter, str) else type(splitter).__name__
    selected = {name: splitters[splitter] if isinstance(splitter, str) else splitter}
    config = BenchmarkConfig.parse(
        splitters=selected, targets=target, repeats=repeat + 1, seed=seed, **options
    )
    [split_study] = split_studies(study, config)
    splits = [split for split in split_study.splits if split.repeat == repeat]
    require_splits([replace(split_study, splits=splits)])
    return splits[0]
