"""From a splitter's mask to a problem and its truth. Hide first, normalize after."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import product

import numpy as np
import pandas as pd

from metbench.datasets.preprocessing.normalization import get_families, normalize_metabolites
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study
from metbench.harness.seeds import derive_seed
from metbench.harness.splitters import Mask, Splitter, Target
from metbench.harness.splitting.folds import combine_fold_predictions
from metbench.harness.splitting.masking import (
    MIN_VISIBLE_COUNT,
    View,
    build_view,
    erase_cells,
    flag_members,
    get_visible_cells,
)
from metbench.harness.statistics import MIN_VALUE_COUNT, select_scorable
from metbench.methods import Prediction, Problem

MIN_FOLD_SIZE = 3


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """One splitter on one target in one repeat: a problem and its truth.

    Attributes
    ----------
    splitter, target
        The names of the splitter and of the target cohort.
    seed, repeat
        The seed of the run and the index of the repeat, which determine the mask.
    view
        What is visible. Repeats with an identical mask share one.
    truth
        Target samples × target metabolites, normalized from the whole table.
    reference_fraction
        The fraction of the reference's subjects that is kept.
    fold
        The index of this split among the folds of a cross-validation, if it is one.
    """

    splitter: str
    target: str
    seed: int
    repeat: int
    view: View
    truth: pd.DataFrame
    reference_fraction: float = 1.0
    fold: int | None = None
    _folds: tuple[Split, ...] = ()

    def __repr__(self) -> str:
        samples, metabolites = self.truth.shape
        folds = f" in {len(self._folds)} folds" if self._folds else ""
        return (
            f"Split: {self.splitter} on {self.target}, repeat {self.repeat}: {samples} samples"
            f"{folds} × {metabolites} metabolites, from {self.reference_size} reference samples"
        )

    @property
    def problem(self) -> Problem:
        """A new copy on each access, so that no method can change another's."""
        if self._folds:
            raise InputError(
                f"A {self.splitter} split has one problem for each fold. Use split."
                "combine_predictions([method.predict(fold.problem) for fold in split.folds])."
            )
        return self.view.create_problem(self.method_seed)

    @property
    def method_seed(self) -> int:
        """`Problem.seed`."""
        fold = () if self.fold is None else (self.fold,)
        return derive_seed(self.seed, self.repeat, self.target, "method", *fold)

    @property
    def folds(self) -> Sequence[Split]:
        """The splits to fit: those of a cross-validation, otherwise this split alone."""
        return self._folds or (self,)

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The `subject` and `group` of each sample of `truth`, and its `fold` if it has one."""
        samples = self.view.samples.loc[self.truth.index, ["subject", "group"]]
        if self._folds:
            samples["fold"] = pd.concat(pd.Series(f.fold, f.truth.index) for f in self._folds)
        return samples

    @property
    def reference_size(self) -> int:
        """The number of samples with a visible target metabolite; the smallest over `folds`."""
        tables = (fold.view.metabolites for fold in self.folds)
        levels = (t.to_numpy()[:, flag_members(t.columns, self.truth.columns)] for t in tables)
        return min(int((~np.isnan(values)).any(axis=1).sum()) for values in levels)

    def combine_predictions(self, predictions: Sequence[Prediction]) -> Prediction:
        """Return the prediction of `truth`, from one prediction for each of `folds`."""
        if len(predictions) != len(self.folds):
            raise InputError(
                f"predictions has {len(predictions)} items, expected {len(self.folds)}: one for "
                "each of split.folds."
            )
        if not self._folds:
            return predictions[0]
        fold_samples = [fold.truth.index for fold in self._folds]
        return combine_fold_predictions(predictions, fold_samples, *self.truth.axes)


@dataclass(frozen=True)
class Skip:
    """A split that has nothing to score, and the `reason` with its remedy."""

    splitter: str
    target: str
    reason: str

    def __str__(self) -> str:
        return f"Skipped {self.splitter} on {self.target}: {self.reason}"


def make_splits(
    study: Study,
    splitters: Mapping[str, Splitter],
    *,
    targets: Sequence[str] | None = None,
    seed: int = 0,
    repeats: int = 1,
    by_subject: bool = True,
    reference_fractions: Sequence[float] = (1.0,),
    reference_targets: bool = False,
) -> tuple[list[Split], list[Skip]]:
    """Apply every splitter to every target, once in each repeat.

    Parameters
    ----------
    study
        The study, as `resolve_subjects` returns it.
    splitters
        The splitters by name.
    targets
        The names of the target cohorts; by default, all that have metabolites.
    seed, repeats
        The seed of the masks and the methods, and the number of repeats.
    by_subject
        Whether to hide all samples of a subject together. In the study's `reference_cohorts`
        they always are.
    reference_fractions
        Each split is made once for each of these fractions of the reference's subjects.
    reference_targets
        Whether the study's `reference_cohorts` may be targets too, as in tuning.

    Returns
    -------
    tuple[list[Split], list[Skip]]
        The splits, and those that have nothing to score.
    """
    builder = _SplitBuilder(study, by_subject)
    candidates = [
        name
        for name, cells in builder.visible_cells.items()
        if cells.size and (reference_targets or name not in study.reference_cohorts)
    ]
    for name in targets or ():
        if name not in candidates:
            raise InputError(
                f"targets: {study.name} has no cohort {name!r} with metabolites. "
                f"Choose from: {', '.join(candidates)}."
            )
    selected = [name for name in candidates if targets is None or name in targets]
    splits, skipped = [], []
    for (name, splitter), target, repeat in product(splitters.items(), selected, range(repeats)):
        rng = np.random.default_rng(derive_seed(seed, repeat, target, "mask"))
        masks = _draw_masks(name, splitter, builder.describe_target(target), rng)
        try:
            blocks = builder.apply_masks(target, masks)
        except _NothingToScoreError as reason:
            skipped.append(Skip(name, target, str(reason)))
            continue
        split, *folds = (Split(name, target, seed, repeat, *block) for block in blocks)
        split = replace(split, _folds=tuple(replace(f, fold=i) for i, f in enumerate(folds)))
        splits += [_subsample_reference(split, fraction) for fraction in reference_fractions]
    return splits, list(dict.fromkeys(skipped))


def summarize_splits(splits: Sequence[Split]) -> pd.DataFrame:
    """Tabulate the genes, scored samples, scored metabolites and reference size of `splits`."""
    rows = [
        (s.splitter, s.target, len(s.view.genes), *select_scorable(s.truth).shape, s.reference_size)
        for s in splits
    ]
    columns = ["splitter", "target", "genes", "samples", "metabolites", "reference"]
    return pd.DataFrame(rows, columns=columns)


def describe_reference_sizes(splits: Sequence[Split]) -> list[str]:
    """Return one sentence for each splitter, with the range of each target's reference size."""
    sizes: dict[str, dict[str, set[int]]] = {}
    for split in splits:
        sizes.setdefault(split.splitter, {}).setdefault(split.target, set()).add(
            split.reference_size
        )
    return [
        f"Reference samples under {splitter}: "
        + ", ".join(
            f"{min(counts)}{f'–{max(counts)}' if len(counts) > 1 else ''} for {target}"
            for target, counts in targets.items()
        )
        + "."
        for splitter, targets in sizes.items()
    ]


class _NothingToScoreError(Exception):
    pass


@dataclass(eq=False)
class _SplitBuilder:
    """Applies masks to one study, and caches what its splits have in common."""

    study: Study
    by_subject: bool
    _targets: dict[str, Target] = field(default_factory=dict)
    _templates: dict[frozenset[str], View] = field(default_factory=dict)
    _blocks: dict[tuple, list[tuple[View, pd.DataFrame]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.visible_cells = {name: get_visible_cells(c) for name, c in self.study.cohorts.items()}
        self._panels = {name: cells.columns.tolist() for name, cells in self.visible_cells.items()}
        self._levels = normalize_metabolites(self.study, filtered=False)

    def describe_target(self, name: str) -> Target:
        """Return a new copy, since a user's splitter may change it."""
        if name not in self._targets:
            self._targets[name] = self._build_target(name)
        target = self._targets[name]
        return Target(target.samples.copy(), target.metabolites.copy(), target.shared.copy())

    def _build_target(self, name: str) -> Target:
        cells = self.visible_cells[name]
        samples = self.study.cohorts[name].samples.loc[cells.index]
        if not self.by_subject:
            samples = samples.assign(subject=samples.index)
        elsewhere = {m for other, panel in self._panels.items() if other != name for m in panel}
        shared = cells.columns[np.array([m in elsewhere for m in self._panels[name]], bool)]
        return Target(samples, cells.columns, get_families(self.study, shared))

    def apply_masks(self, target: str, masks: Sequence[Mask]) -> list[tuple[View, pd.DataFrame]]:
        """Return the view and truth of the whole split, then of each fold if it has several."""
        labels = [(tuple(m.samples.tolist()), tuple(m.metabolites.tolist())) for m in masks]
        key = target, *labels, *[(mask.own_cohort, mask.other_cohorts) for mask in masks]
        if key not in self._blocks:
            views = self._build_views(target, masks)
            blocks = [(view, self._select_truth(target, view)) for view in views]
            if select_scorable(blocks[0][1]).empty:
                raise _NothingToScoreError(
                    f"no hidden metabolite has {MIN_VALUE_COUNT} values above its minimum. "
                    "Use a larger cohort or a larger fraction."
                )
            self._blocks[key] = blocks
        return self._blocks[key]

    def _build_views(self, target: str, masks: Sequence[Mask]) -> list[View]:
        samples = masks[0].samples.append([mask.samples for mask in masks[1:]])
        if len(samples) <= MIN_VALUE_COUNT:
            raise _NothingToScoreError(
                f"it hides {len(samples)} samples, and a score needs {MIN_VALUE_COUNT + 1}. "
                "Use a larger cohort or a larger fraction."
            )
        if (size := min(len(mask.samples) for mask in masks)) < MIN_FOLD_SIZE:
            raise _NothingToScoreError(
                f"a fold has {size} samples, and ranking within folds needs {MIN_FOLD_SIZE}. "
                "Use fewer folds."
            )
        views = [self._build_learnable_view(target, mask) for mask in masks]
        if len(views) == 1:
            return views
        shared = reduce(pd.Index.intersection, (view.target_metabolites for view in views))
        pooled = self._build_view(target, replace(masks[0], samples=samples, own_cohort=False))
        return [replace(pooled, target_metabolites=shared), *views]

    def _build_learnable_view(self, target: str, mask: Mask) -> View:
        if mask.own_cohort and len(self.study.cohorts[target].samples) - len(mask.samples) == 1:
            raise _NothingToScoreError("it leaves a cohort of one sample. Use a smaller fraction.")
        view = self._build_view(target, mask)
        if not view.target_metabolites.empty:
            return view
        if self.by_subject:
            by_sample = replace(self, by_subject=False)._build_view(target, mask)
            if not by_sample.target_metabolites.empty:
                raise _NothingToScoreError(
                    "the reference comes from the target's own subjects, which leaves too few "
                    "samples. Set by_subject=false to learn from them all the same."
                )
        raise _NothingToScoreError(
            f"no hidden metabolite is visible in {MIN_VISIBLE_COUNT} samples. Add a cohort that "
            "shares metabolites with this one, or use sample_mask on a large enough cohort."
        )

    def _build_view(self, target: str, mask: Mask) -> View:
        references = self.study.reference_cohorts
        names = frozenset(self.study.cohorts if mask.other_cohorts else [target, *references])
        if names not in self._templates:
            study = self.study if mask.other_cohorts else self.study.select(sorted(names))
            self._templates[names] = build_view(study, target, mask.samples, mask.metabolites)
        template = self._templates[names]
        visible = _erase_mask(template.study, target, mask, self.by_subject)
        return build_view(
            visible, target, mask.samples, mask.metabolites, mask.own_cohort, template
        )

    def _select_truth(self, target: str, view: View) -> pd.DataFrame:
        truth = self._levels[target].reindex(view.target_ids, columns=view.target_metabolites)
        return truth.set_axis(view.target_samples)


def _draw_masks(
    name: str, splitter: Splitter, target: Target, rng: np.random.Generator
) -> list[Mask]:
    """Call a splitter, which may be a user's, and validate its result."""
    try:
        result = splitter.mask(target, rng)
        masks = [
            replace(
                m,
                samples=pd.Index(m.samples).unique(),
                metabolites=pd.Index(m.metabolites).unique(),
            )
            for m in (result if isinstance(result, Sequence) else [result])
        ]
        samples = masks[0].samples.append([mask.samples for mask in masks[1:]])
    except Exception as error:
        raise InputError(
            f"splitters.{name}: mask(target, rng) must return a Mask, but gave {error!r}."
        ) from error
    unknown = [
        *samples[~flag_members(samples, target.samples.index)],
        *(
            x
            for m in masks
            for x in m.metabolites[~flag_members(m.metabolites, target.metabolites)]
        ),
    ]
    if unknown:
        raise InputError(
            f"splitters.{name}: its mask names {unknown[0]!r}, which the target lacks. "
            "Take the labels from target.samples.index and target.metabolites."
        )
    if not samples.is_unique:
        raise InputError(
            f"splitters.{name}: sample {samples[samples.duplicated()][0]!r} is in several of its "
            "masks. Put each sample in one fold."
        )
    return masks


def _erase_mask(study: Study, target: str, mask: Mask, by_subject: bool) -> Study:
    metabolites, samples = mask.metabolites, study.cohorts[target].samples
    if study.is_tracing:
        # Isotopologues sum to one, so a visible one would reveal the hidden ones of its family.
        family = get_families(study, study.cohorts[target].metabolites.columns)
        siblings = family.index[family.isin(family[family.index.isin(metabolites)])]
        metabolites = metabolites.union(siblings)
    subjects = samples["subject"][flag_members(samples.index, mask.samples)]
    for name, cohort in study.cohorts.items():
        related = cohort.samples.index[flag_members(cohort.samples["subject"], subjects)]
        if name == target:
            study = erase_cells(study, name, related if by_subject else mask.samples, metabolites)
        elif by_subject or name in study.reference_cohorts or target in study.reference_cohorts:
            study = erase_cells(study, name, related)
    return study


def _subsample_reference(split: Split, fraction: float) -> Split:
    """Keep the first subjects of one shuffle, so that smaller references nest in larger ones."""
    if fraction == 1:
        return split
    if split._folds:
        folds = tuple(_subsample_reference(fold, fraction) for fold in split._folds)
        return replace(split, _folds=folds, reference_fraction=fraction)
    view = split.view
    measured = view.metabolites.notna().any(axis=1)
    reference = view.samples.loc[measured & ~measured.index.isin(view.target_samples), "subject"]
    order = sorted(set(reference), key=lambda s: (derive_seed(split.seed, split.repeat, s), s))
    dropped = reference.index[reference.isin(order[math.ceil(fraction * len(order)) :])]
    return replace(split, view=view.drop_samples(dropped), reference_fraction=fraction)
