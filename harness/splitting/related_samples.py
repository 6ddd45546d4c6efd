"""Which samples belong to one subject: by their listed IDs, and by their RNA."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special

from metbench.datasets.schema.cohort import Cohort
from metbench.datasets.schema.errors import InputError
from metbench.datasets.schema.study import Study
from metbench.harness.splitters import Splitter
from metbench.methods import rank_gaussian

MAX_GENE_COUNT = 2000
MIN_GENE_COUNT = 10
MIN_GROUP_SIZE = 3
RIDGE = 0.3
"""Added to the diagonal of the samples' correlation matrix before it is inverted."""
RELATED_Z = 5.0
"""In robust standard deviations. Different subjects of one rare subtype can exceed it too."""
MIN_PARTIAL_CORRELATION = 0.15
"""Below `CERTAIN_Z`. With many genes, a shared low read depth is significant but smaller."""
CERTAIN_Z = 10.0
DUPLICATE_CORRELATION = 0.9
FALSE_PAIR_COUNT = 0.01
"""The expected number of chance pairs above the threshold, which raises it in large cohorts."""
_CHUNK_SIZE = 500


def resolve_subjects(
    study: Study, by_subject: bool = True, splitters: Mapping[str, Splitter] | None = None
) -> tuple[Study, list[str]]:
    """Give the same `subject` to the samples that must stay on one side of a split.

    Parameters
    ----------
    study
        The study, with any reference studies joined. Only its RNA and annotations are read.
    by_subject
        If false, samples are only compared when the study has `reference_cohorts`.
    splitters
        Those of the run. If none shows a method other cohorts, shared IDs need no declaration.

    Returns
    -------
    The study, and the sentences to report about it.

    Raises
    ------
    InputError
        If subject IDs that occur in several cohorts would remove most of a reference, and
        `subject_ids` does not say what they mean.
    """
    samples = pd.concat({name: c.samples["subject"] for name, c in study.cohorts.items()})
    samples = samples.rename_axis(["cohort", "id"]).reset_index()
    targets = samples[~samples["cohort"].isin(study.reference_cohorts)]
    is_shared = targets.groupby("subject")["cohort"].transform("nunique") > 1
    subjects, notes = samples["subject"].copy(), []
    if study.subject_ids == "cohort":
        subjects.update((targets["cohort"] + "/" + targets["subject"])[is_shared])
    elif study.subject_ids is None and by_subject and is_shared.any():
        if splitters is None or any(getattr(s, "other_cohorts", True) for s in splitters.values()):
            _check_shared_ids(study)
        count = targets.loc[is_shared, "subject"].nunique()
        notes.append(
            f"{count} subject IDs occur in several cohorts, and each is treated as one subject. If "
            "each cohort numbers its own subjects, set `subject_ids: cohort` in study.yaml."
        )
    if by_subject or study.reference_cohorts:
        merged = _merge_subjects(subjects, _find_related_pairs(list(study.cohorts.values())))
        notes += _describe_merged(samples["cohort"], subjects, merged)
        subjects = merged
    if subjects.equals(samples["subject"]):
        return study, notes
    cohorts = {
        name: cohort.with_samples(
            cohort.samples.assign(subject=subjects[samples["cohort"] == name].to_numpy())
        )
        for name, cohort in study.cohorts.items()
    }
    return replace(study, cohorts=cohorts, subject_ids="study"), notes


def _check_shared_ids(study: Study) -> None:
    measured = {
        name: cohort.samples.loc[cohort.metabolites.index, "subject"]
        for name, cohort in study.cohorts.items()
        if name not in study.reference_cohorts
    }
    for target, subjects in measured.items():
        others = pd.concat(ids for name, ids in measured.items() if name != target)
        shared = others[others.isin(subjects)]
        if len(shared) > len(others) / 2:
            raise InputError(
                f"Study {study.name!r}: subject IDs such as {shared.iloc[0]!r} occur in several "
                f"cohorts, which would cut the reference of {target!r} from {len(others)} samples "
                f"to {len(others) - len(shared)}. Add `subject_ids: cohort` to study.yaml if each "
                "cohort numbers its own subjects, or `subject_ids: study` if an ID is the same "
                "subject in every cohort."
            )


def _merge_subjects(subjects: pd.Series, pairs: np.ndarray) -> pd.Series:
    """Give each connected set of subjects the ID of its first."""
    codes, names = pd.factorize(subjects, sort=True)
    edges = codes[pairs]
    edges = edges[edges[:, 0] != edges[:, 1]]
    if not len(edges):
        return subjects
    from scipy.sparse import coo_array, csgraph  # Slow to import, and most studies have no edge.

    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), shape=(len(names), len(names)))
    components = csgraph.connected_components(graph, directed=False)[1]
    return subjects.groupby(components[codes]).transform("min")


def _describe_merged(cohorts: pd.Series, subjects: pd.Series, merged: pd.Series) -> list[str]:
    changed = subjects.groupby(merged).transform("nunique") > 1
    if not changed.any():
        return []
    counts = cohorts[changed].value_counts(sort=False)
    sizes = merged[changed].value_counts()
    return [
        f"By their RNA, {changed.sum()} samples "
        f"({', '.join(f'{count} in {name}' for name, count in counts.items())}) are duplicated or "
        f"related. They are treated as {len(sizes)} subject{'s' if len(sizes) > 1 else ''} of at "
        f"most {sizes.max()} samples."
    ]


def _find_related_pairs(cohorts: Sequence[Cohort]) -> np.ndarray:
    """Return pairs of indices into the stacked samples of `cohorts`."""
    starts = np.cumsum([0, *(len(cohort.samples) for cohort in cohorts)])
    # The mean of a small group cannot be removed, so its samples are alike without being related.
    groups = [cohort.samples["group"] for cohort in cohorts]
    is_rare = np.concatenate([g.map(g.value_counts()) < MIN_GROUP_SIZE for g in groups])

    def select(related: np.ndarray, accepted: np.ndarray, is_duplicate: np.ndarray) -> np.ndarray:
        return related[is_duplicate | (accepted & ~is_rare[related].all(axis=1))]

    pairs, is_unlisted = [], []
    for start, cohort in zip(starts, cohorts, strict=False):
        [whitened] = _whiten_samples([cohort])
        related, is_certain, is_duplicate = _test_pairs(whitened, whitened)
        subjects = cohort.samples["subject"].to_numpy()
        contradictions = is_certain & ~is_duplicate & np.not_equal(*subjects[related].T)
        # Listed subjects overrule weak evidence, unless strong evidence contradicts them twice.
        is_unlisted.append(not _lists_subjects(cohort) or contradictions.sum() > 1)
        pairs.append(select(start + related, is_certain | is_unlisted[-1], is_duplicate))
    if len(cohorts) > 1:
        blocks = _whiten_samples(cohorts)
        for i, j in combinations(range(len(cohorts)), 2):
            related, is_certain, is_duplicate = _test_pairs(blocks[i], blocks[j])
            accepted = is_certain | is_unlisted[i] | is_unlisted[j]
            pairs.append(select(starts[[i, j]] + related, accepted, is_duplicate))
    return np.concatenate(pairs)


def _lists_subjects(cohort: Cohort) -> bool:
    """Return whether any subject is more than its sample's ID, with or without the cohort."""
    return any(
        subject != sample and not subject.endswith(f"/{sample}")
        for sample, subject in cohort.samples["subject"].items()
    )


def _whiten_samples(cohorts: Sequence[Cohort]) -> list[np.ndarray]:
    """Return each cohort's rows of W, where W Wᵀ = I − RIDGE (correlations + RIDGE I)⁻¹."""
    genes = reduce(pd.Index.intersection, (cohort.expression.columns for cohort in cohorts))
    if len(genes) < MIN_GENE_COUNT:
        return [np.zeros((len(cohort.samples), 0), np.float32) for cohort in cohorts]
    if len(genes) > MAX_GENE_COUNT:
        # An evenly spaced subset of the more highly expressed half, since the rest is mostly noise.
        means = (pd.Series(c.expression.to_numpy().mean(0), c.expression.columns) for c in cohorts)
        level = sum(mean.reindex(genes).rank().to_numpy() for mean in means)
        order = np.argsort(level, stable=True)[-max(MAX_GENE_COUNT, len(genes) // 2) :]
        genes = genes[np.sort(order)[np.linspace(0, len(order) - 1, MAX_GENE_COUNT).astype(int)]]
    residuals = np.concatenate([_compute_residuals(cohort, genes) for cohort in cohorts])
    if len(residuals) <= len(genes):
        values, vectors = np.linalg.eigh(residuals @ residuals.T)
        whitened = vectors * np.sqrt(values.clip(0) / (values + RIDGE))
    else:
        values, vectors = np.linalg.eigh(residuals.T @ residuals)
        whitened = residuals @ (vectors / np.sqrt(values + RIDGE))
    return np.split(whitened, np.cumsum([len(cohort.samples) for cohort in cohorts])[:-1])


def _compute_residuals(cohort: Cohort, genes: pd.Index) -> np.ndarray:
    """Return rank-Gaussian genes less their group's mean, each sample scaled to length 1."""
    groups = cohort.samples["group"]
    scores = rank_gaussian(cohort.expression[genes], pd.Series(0, groups.index))
    residuals = scores.to_numpy(np.float32, copy=True)
    for rows in groups.groupby(groups).indices.values():
        if len(rows) >= MIN_GROUP_SIZE:
            residuals[rows] -= residuals[rows].mean(axis=0)
    residuals -= residuals.mean(axis=1, keepdims=True)
    return residuals / np.linalg.norm(residuals, axis=1, keepdims=True).clip(1e-3)


def _test_pairs(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the related pairs of whitened rows, and flags for the certain and the duplicated."""
    pair_count = len(a) * (len(a) - 1) // 2 if a is b else len(a) * len(b)
    if pair_count < 3 or not a.shape[1]:
        return np.empty((0, 2), int), np.empty(0, bool), np.empty(0, bool)
    # The median absolute deviation is 37% as efficient as the standard deviation.
    tail = min(special.ndtr(-RELATED_Z), FALSE_PAIR_COUNT / pair_count)
    threshold = -special.stdtrit(0.37 * pair_count, tail)
    step = -(-max(len(a), len(b)) // _CHUNK_SIZE)
    null = _correlate(a[::step], b[::step])
    null = null[:, *np.triu_indices(null.shape[1], 1)] if a is b else null.reshape(2, -1)
    center = np.median(null, axis=1, keepdims=True)
    spread = (1.4826 * np.median(np.abs(null - center), axis=1, keepdims=True)).clip(1e-3)

    def test_chunks() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for start in range(0, len(a), _CHUNK_SIZE):
            offset = start if a is b else 0
            statistics = _correlate(a[start : start + _CHUNK_SIZE], b[offset:])
            partial_z, cosine_z = (statistics - center[..., None]) / spread[..., None]
            z = np.minimum(partial_z, cosine_z)
            is_duplicate = (statistics[1] > np.arctanh(DUPLICATE_CORRELATION)) & (
                cosine_z > min(threshold, CERTAIN_Z)
            )
            is_large = (z > CERTAIN_Z) | (statistics[0] > MIN_PARTIAL_CORRELATION)
            found = ((z > threshold) & is_large) | is_duplicate
            found = np.triu(found, 1) if a is b else found
            pairs = np.argwhere(found) + np.array([start, offset])
            yield pairs, z[found] > CERTAIN_Z, is_duplicate[found]

    pairs, is_certain, is_duplicate = map(np.concatenate, zip(*test_chunks(), strict=True))
    return pairs, is_certain, is_duplicate


def _correlate(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Stack the partial correlation of each pair of whitened rows, and its Fisher z cosine."""
    # Unlike the partial correlation, the cosine is 1 for duplicates and not inflated by outliers.
    product = a @ b.T
    a_leverage, b_leverage = ((rows * rows).sum(axis=1).clip(1e-6, 1 - 1e-6) for rows in (a, b))
    partial = product / np.outer(np.sqrt(1 - a_leverage), np.sqrt(1 - b_leverage))
    cosine = product / np.outer(np.sqrt(a_leverage), np.sqrt(b_leverage))
    return np.stack([partial, np.arctanh(cosine.clip(-0.9999, 0.9999))])
