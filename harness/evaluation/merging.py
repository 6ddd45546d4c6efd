"""Merging the fits of several runs into one labeled table."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import combinations
from typing import Any

import pandas as pd
from natsort import natsort_keygen, ns

from metbench.datasets.schema.errors import InputError
from metbench.harness.tracking.schema import OPEN, FitArchive, FitResult, Run, Settings

KINDS = ("study", "splitter", "method")
ROW = ["study", "splitter", "target", "method"]
"""The labels of a row of `summary`, whose fits are repeats of each other."""
_SPLITTER_ORDER = {"held_out": 0, "feature_mask": 1, "sample_mask": 2, "kfold": 3}
_get_natural_key = cache(natsort_keygen(alg=ns.FLOAT))

type _Identity = tuple[str, str]
"""The name of a study, splitter or method, and its settings as JSON."""
type _IdentifiedFit = tuple[FitResult, _Identity, _Identity, _Identity]


@dataclass(frozen=True)
class Variant:
    """A study, splitter or method with one choice of settings.

    Attributes
    ----------
    name
        Its name in the configuration.
    swept
        The settings in which it differs from other variants of that name, and their values.
    custom_label
        The user's replacement for `label`.
    """

    name: str
    swept: tuple[tuple[str, Any], ...] = ()
    custom_label: str | None = None

    @cached_property
    def label(self) -> str:
        """Its name in the tables, such as `knn(neighbours=5)`."""
        swept = ", ".join(f"{key}={format_setting(value)}" for key, value in self.swept)
        return self.custom_label or (f"{self.name}({swept})" if swept else self.name)


def format_setting(value: Any) -> str:
    """Format the `value` of a setting as it is written on the command line."""
    if isinstance(value, list):
        return f"[{','.join(map(format_setting, value))}]"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def merge_runs(
    runs: Sequence[Run],
    archive: FitArchive,
    methods: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    chosen: Sequence[str] | None = None,
    baseline: str | None = None,
) -> tuple[pd.DataFrame, list[str]]:
    """Select and label the newest fit of each study, split, method and choice of settings.

    Parameters
    ----------
    runs, archive, methods, labels, chosen, baseline
        As in `compute_results`. Fits that `archive` no longer holds are left out.

    Returns
    -------
    One row per fit in the order of the tables, and notes on what was left out. The columns are the
    labels `ROW`, `seed`, `repeat`, `settings_tried` (the variants of its method that were scored on
    the truth), `swept` (there are several, and it is not chosen), `baseline`, `fit` (the
    `FitResult`) and `variants` (one for each of `KINDS`).
    """
    newest, notes = _select_newest(runs)
    has_fit = cache(archive.has_fit)
    fits = [item for item in newest if has_fit(item[0].run_id)]
    if deleted_count := len(newest) - len(fits):
        notes.append(f"{deleted_count} fits were deleted from MLflow, and are left out.")
    studies = _find_variants({study for _, study, _, _ in fits})
    variants = _find_variants({method for _, _, _, method in fits})
    splitters = _find_splitter_variants(fits, runs)
    sweeps = defaultdict(set)
    for item in fits:
        sweeps[_get_sweep_key(item)].add(item[3])
    variants = _select_methods("methods", variants, methods)
    renamed = _rename_methods(variants, labels or {})

    def find_method(key: str, name: str, preferred: Set[_Identity] = frozenset()) -> _Identity:
        source = renamed if name in (labels or {}).values() else variants
        found = _select_methods(key, source, [name])
        for candidates in (
            [i for i in found if found[i].label == name],
            found.keys() & preferred,
            found,
        ):
            if len(candidates) == 1:
                return next(iter(candidates))
        options = ", ".join(sorted(variant.label for variant in found.values()))
        raise InputError(f"{key}: {name} has several rows. Name one of: {options}.")

    ranked = {find_method("chosen", name) for name in chosen or ()}
    for sweep in sweeps.values():
        if len(sweep & ranked) > 1:
            names = " and ".join(sorted(variants[method].label for method in sweep & ranked))
            raise InputError(f"chosen: {names} are settings of one method. Choose one of them.")
    reference = None if baseline is None else find_method("baseline", baseline, ranked)

    rows = []
    for item in fits:
        fit, study, splitter, method = item
        if method in variants:
            labeled = studies[study], splitters[study, splitter], renamed[method]
            row = (
                labeled[0].label,
                labeled[1].label,
                fit.target,
                labeled[2].label,
                fit.seed,
                fit.repeat,
            )
            count = len(sweeps[_get_sweep_key(item)])
            flags = count > 1 and method not in ranked, method == reference
            rows.append((*row, count, *flags, fit, labeled))
    columns = [*ROW, "seed", "repeat", "settings_tried", "swept", "baseline", "fit", "variants"]
    table = pd.DataFrame(sorted(rows, key=_get_sort_key), columns=columns)
    return table.astype(dict.fromkeys(ROW, str) | {"swept": bool, "baseline": bool}), notes


def _get_sort_key(row: tuple) -> tuple:
    study, splitter, target, method, seed, repeat, *_, fit, _ = row
    position = _SPLITTER_ORDER.get(fit.splitter, len(_SPLITTER_ORDER))
    study, splitter, method = map(_get_natural_key, (study, splitter, method))
    return study, position, splitter, target, method, seed, repeat


def _select_newest(runs: Sequence[Run]) -> tuple[list[_IdentifiedFit], list[str]]:
    fits = list(_identify_fits(runs))
    data_hashes = {study: fit.data_hash for _, (fit, study, *_) in reversed(fits)}
    # A split is still valid if the newest data give it too, as when another cohort was corrected.
    valid = {fit.split_hash for _, (fit, study, *_) in fits if fit.data_hash == data_hashes[study]}
    split_hashes: dict[tuple, str] = {}
    versions: dict[_Identity, _MethodVersion] = {}
    newest: dict[tuple, _IdentifiedFit] = {}
    notes = set()
    for run_index, item in fits:
        fit, study, splitter, method = item
        split = study, splitter, fit.target, fit.seed, fit.repeat
        if (split, method) in newest:
            continue
        if fit.split_hash not in valid or split_hashes.get(split, fit.split_hash) != fit.split_hash:
            notes.add(
                f"Fits of {fit.method} on an earlier version of {fit.study} or of its splits are "
                "left out. Run it again to compare it."
            )
        elif versions.setdefault(method, _MethodVersion(run_index)).admit(item, run_index):
            newest[split, method], split_hashes[split] = item, fit.split_hash
        else:
            notes.add(
                f"Fits of {fit.method} on {fit.study} are left out, since they may come from "
                "another version of its code, libraries or input files. Run it again."
            )
    notes.update(
        f"The version of {name} is unknown, and may differ between its studies or splitters, "
        "which were fitted in different runs."
        for (name, _), version in versions.items()
        if None in version.hashes and len(set(version.column_runs.values())) > 1
    )
    return list(newest.values()), sorted(notes)


@dataclass
class _MethodVersion:
    """The code and inputs of a method in its newest run, which older fits must match."""

    run_index: int
    hashes: set[str | None] = field(default_factory=set)
    inputs: dict[str, str | None] = field(default_factory=dict)
    column_runs: dict[tuple[_Identity, _Identity], int] = field(default_factory=dict)

    def admit(self, item: _IdentifiedFit, run_index: int) -> bool:
        fit, study, splitter, _ = item
        if any(self.inputs.get(key, value) != value for key, value in fit.inputs.items()):
            return False
        # Within one run, a fit without a hash is of the same code as the others.
        is_same_run = run_index == self.run_index
        is_unhashed = fit.method_hash is None or self.hashes <= {None}
        if fit.method_hash not in self.hashes and not (is_same_run and is_unhashed):
            return False
        column_run = self.column_runs.setdefault((study, splitter), run_index)
        # Code without a hash, such as a notebook's, is only known to be constant within one run.
        if fit.method_hash is None and column_run != run_index:
            return False
        self.hashes.add(fit.method_hash)
        self.inputs |= fit.inputs
        return True


def _identify_fits(runs: Sequence[Run]) -> Iterator[tuple[int, _IdentifiedFit]]:
    """A study that was moved, or a class that gained an argument, keeps its identity."""
    known: dict[tuple[str, str], list[str]] = defaultdict(list)
    study_settings: dict[tuple[str, str], Settings] = {}
    encode = json.JSONEncoder(sort_keys=True).encode

    @cache
    def identify(kind: str, name: str, settings: str) -> _Identity:
        for other in known[kind, name]:
            if _are_equivalent(json.loads(other), json.loads(settings)):
                return name, other
        known[kind, name].append(settings)
        return name, settings

    for index, run in enumerate(runs):
        for fit in run.fits:
            settings = study_settings.setdefault((fit.study, fit.data_hash), fit.study_settings)
            study = identify("study", fit.study, encode({"reference_studies": []} | settings))
            splitter = identify("splitter", fit.splitter, encode(fit.splitter_settings))
            method = identify("method", fit.method, encode(fit.method_settings))
            yield index, (fit, study, splitter, method)


def _are_equivalent(a: Settings, b: Settings) -> bool:
    """A key that only one has indicates an edited class, unless the class accepts any key."""
    if OPEN in a or ("tuning" in a) != ("tuning" in b):
        return a == b
    return all(a[key] == b[key] for key in a.keys() & b.keys())


def _get_sweep_key(item: _IdentifiedFit) -> tuple[object, ...]:
    """Variants with one key compete on the same truth. A tuned one is no part of a sweep."""
    fit, study, *_ = item
    return study, fit.splitter, fit.method, "tuning" in fit.method_settings


def _find_variants(identities: set[_Identity]) -> dict[_Identity, Variant]:
    """Label each by its distinguishing keys: of two, those that both have, if they suffice."""
    settings = {identity: json.loads(identity[1]) for identity in identities}
    keys: dict[str, set[str]] = defaultdict(set)
    for ((name, _), a), ((other, _), b) in combinations(settings.items(), 2):
        if name == other:
            unequal = {key for key in a.keys() & b.keys() if a[key] != b[key]}
            keys[name] |= unequal or (a.keys() ^ b.keys()) - {"tune"}
    return {
        (name, text): Variant(name, tuple(item for item in values.items() if item[0] in keys[name]))
        for (name, text), values in settings.items()
    }


def _find_splitter_variants(
    fits: Sequence[_IdentifiedFit], runs: Sequence[Run]
) -> dict[tuple[_Identity, _Identity], Variant]:
    """Label each splitter in each study. The study's default `by_subject` is left out of labels."""
    defaults = {n: s.by_subject is not False for run in runs[::-1] for n, s in run.studies.items()}
    values = {item[1:3]: item[0].splitter_settings.get("by_subject") for item in fits}
    variants = _find_variants({splitter for _, splitter in values})
    overridden = {
        (study, splitter[0])
        for (study, splitter), value in values.items()
        if value != defaults[study[0]]
    }
    labeled = {}
    for study, splitter in values:
        swept = variants[splitter].swept
        if (study, splitter[0]) not in overridden:
            swept = tuple(item for item in swept if item[0] != "by_subject")
        labeled[study, splitter] = Variant(splitter[0], swept)
    return labeled


def _select_methods(
    key: str, variants: dict[_Identity, Variant], names: Sequence[str] | None
) -> dict[_Identity, Variant]:
    """Return the variants with these names or labels; an error names the configuration `key`."""
    if names is None:
        return variants
    known = {text for variant in variants.values() for text in (variant.name, variant.label)}
    for name in names:
        if name not in known:
            raise InputError(
                f"{key}: no row is called {name!r}. Choose from: {', '.join(sorted(known))}."
            )
    return {i: v for i, v in variants.items() if v.name in names or v.label in names}


def _rename_methods(
    variants: dict[_Identity, Variant], labels: Mapping[str, str]
) -> dict[_Identity, Variant]:
    renamed = variants | {
        identity: replace(v, name=labels.get(v.name, v.name), custom_label=labels.get(v.label))
        for identity, v in _select_methods("labels", variants, list(labels)).items()
    }
    if len({v.label for v in renamed.values()}) < len({v.label for v in variants.values()}):
        raise InputError("labels: two rows would get the same label. Give each its own.")
    return renamed
