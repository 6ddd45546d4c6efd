"""Matching of metabolite names between studies, by rules that never merge isomers."""

import difflib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, cached_property
from typing import NamedTuple

from metbench.datasets.schema.names import get_name_key, resolve_synonym

MIN_SIMILARITY = 0.75
"""The `difflib` ratio from which two unmatched names are reported as a near miss."""

_GREEK_LETTERS = {"α": "alpha", "β": "beta", "\u03b3": "gamma", "δ": "delta", "ω": "omega"}
_TRANSLATION = str.maketrans(
    {**_GREEK_LETTERS, "’": "'", "\N{PRIME}": "'", "–": "-", "_": " ", "*": None}
)
_ACID = r"-(?=(hydroxy|oxo|amino)[a-z]+ate$)"
_SPELLING_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"ic[ -]acid\b", "ate"),
        (r"oxidised", "oxidized"),
        (r"^(reduced|oxidized) (.*)", r"\2 \1"),
        (r"^l-(?=[a-z]+(ine|ate|an)$)", ""),  # The natural enantiomer; D- stays distinct.
        (r"^n-(?=acetyl)", ""),
        (r"(?<=-)keto", "oxo"),
        (rf"^alpha{_ACID}", "2-"),
        (rf"^beta{_ACID}", "3-"),
        (rf"^gamma{_ACID}", "4-"),
        (r"^5'-(?=d?[acgitu][mdt]p$)", ""),  # A nucleotide is the 5' isomer unless it says so.
        (r"'(?=- ?(deoxy|methylthio))", ""),
        (r"^(nadp?)\+$", r"\1"),
        (r"oyl(?= ?carnitine)", "yl"),
        (r"phosphoryl(?=choline|ethanolamine)", "phospho"),
        (r"ine$", "in"),
        (r"^c(\d+:\d+) (l?p[ceis]|ce|[dt]ag)$", r"\2 \1"),  # C34:1 PC is PC(34:1).
        (r"^([dt])ag(?=[ (]\d)", r"\1g"),
        # A separator between digits is part of the structure: 1,2- is not 12-.
        (r"(?<=\d)[\s,()\[\]-]+(?=\d)", "|"),
        (r"[\s,()\[\]-]", ""),
    ]
]
_PARENTHETICAL = re.compile(r"(.+?)\s+\(([^()]+)\)")
_ALIAS = re.compile(r"vitamin \w+|[a-z0-9'-]*[a-z]{2}[a-z0-9'+-]*")
_CHAIN = re.compile(r"c?\d+:\d+(n\d+)?(-dc)?|c\d+(-dc)?")
_QUALIFIER = re.compile(
    r"(alpha|beta|gamma|delta|cis|trans|dl|iso|allo|myo|endo|exo|meso|ortho|meta|para|erythro|threo"
    r"|reduced|oxidi[sz]ed|total|free|bound|i?std|is|pos|neg|hilic|rp|[gl]c|ms|nmr)\d*"
    r"|(isomer|isobar|peak|feature|fragment|adduct|dimer|putative|positive|negative|\d*tms).*"
)


class Match(NamedTuple):
    """The name that a metabolite matched, the rule that matched it, and their common key."""

    name: str
    rule: str
    key: str


@cache
def get_spelling_key(name: str) -> str:
    """Reduce a name to the form that its spelling variants share: `Citric acid*` to `citrate`."""
    key = _normalize_characters(name)
    for pattern, replacement in _SPELLING_RULES:
        key = pattern.sub(replacement, key)
    return key


class NameMatcher:
    """Matches names by case, synonyms, spelling, aliases in parentheses, and RefMet, in that order.

    Parameters
    ----------
    synonyms
        From the `get_name_key` of a synonym to a name, as in metabolite_names.csv.
    load_refmet_names
        Returns pairs of a reported name and its RefMet name. It is called once at most, and only
        if the other rules leave names unmatched on both sides.
    """

    def __init__(
        self,
        synonyms: Mapping[str, str],
        load_refmet_names: Callable[[], Iterable[tuple[str, str]]],
    ) -> None:
        self._synonyms, self._load_refmet_names = synonyms, load_refmet_names

    def match(self, names: Iterable[str], candidates: Iterable[str]) -> dict[str, Match]:
        """Match one panel to the names of another study, one to one.

        A name that a rule links to several others is ambiguous: it stays unmatched, as do they.

        Parameters
        ----------
        names
            The panel.
        candidates
            The other study's names.

        Returns
        -------
        The match of each of `names` that has one.
        """
        rules: dict[str, Callable[[str], list[str]]] = {
            "case": lambda name: [get_name_key(name)],
            "metabolite_names.csv": self._list_synonym_keys,
            "spelling": lambda name: [get_spelling_key(name)],
            "alias": _list_alias_keys,
            "RefMet": self._list_refmet_keys,
        }
        unmatched, available, matches = set(names), set(candidates), {}
        for rule, list_keys in rules.items():
            if not unmatched or not available:
                break
            links = _find_links(unmatched, available, list_keys)
            name_counts = Counter(name for name, _ in links)
            candidate_counts = Counter(candidate for _, candidate in links)
            for (name, candidate), key in links.items():
                if name_counts[name] == candidate_counts[candidate] == 1:
                    matches[name] = Match(candidate, rule, key)
            unmatched.difference_update(name_counts)
            available.difference_update(candidate_counts)
        return dict(sorted(matches.items()))

    def _list_synonym_keys(self, name: str) -> list[str]:
        resolved = resolve_synonym(name, self._synonyms, "fractions")
        return [get_name_key(name), get_name_key(resolved)]

    def _list_refmet_keys(self, name: str) -> list[str]:
        return [self._refmet_keys.get(key, key) for key in _list_alias_keys(name)]

    @cached_property
    def _refmet_keys(self) -> dict[str, str]:
        """From each reported name to its RefMet name, unless it has several; as spelling keys."""
        targets = defaultdict(set)
        for reported, standard in self._load_refmet_names():
            targets[get_spelling_key(reported)].add(get_spelling_key(standard))
        return {key: values.pop() for key, values in targets.items() if len(values) == 1}


def find_near_misses(
    names: Iterable[str], candidates: Collection[str]
) -> list[tuple[str, str, float]]:
    """Find the most similar candidate for each name, for a user to review.

    Parameters
    ----------
    names, candidates
        The unmatched names of two studies.

    Returns
    -------
    The name, the candidate and their similarity, for each name that reaches `MIN_SIMILARITY`.
    """
    by_key = {key: name for name in sorted(candidates) for key in _list_alias_keys(name)[:2]}
    misses = []
    for name in sorted(names):
        scores = [
            (difflib.SequenceMatcher(None, close, key).ratio(), by_key[close])
            for key in _list_alias_keys(name)[:2]
            for close in difflib.get_close_matches(key, by_key, 1, MIN_SIMILARITY)
        ]
        if scores:
            similarity, candidate = max(scores)
            misses.append((name, candidate, round(similarity, 2)))
    return misses


def _normalize_characters(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().translate(_TRANSLATION).strip()


def _list_alias_keys(name: str) -> list[str]:
    """List the key of the whole name, then those of `name` and `alias` in `name (alias)`."""
    keys = [get_spelling_key(name)]
    if match := _PARENTHETICAL.fullmatch(_normalize_characters(name)):
        base, suffix = match.groups()
        if _ALIAS.fullmatch(suffix) and not _CHAIN.fullmatch(suffix):
            if not _QUALIFIER.fullmatch(suffix):
                keys += [get_spelling_key(base), get_spelling_key(suffix)]
        elif _CHAIN.fullmatch(suffix) and base.endswith(("ate", "acid", "carnitine")):
            keys.append(get_spelling_key(base))  # The chain restates the name: palmitate (16:0).
    return keys


def _find_links(
    names: set[str], candidates: set[str], list_keys: Callable[[str], list[str]]
) -> dict[tuple[str, str], str]:
    """Link two names if the first key of one, that of its whole name, is any key of the other.

    So `palmitate` links to `palmitate (16:0)`, but `x (22:5n3)` never to `x (22:5n6)`.
    """
    index = defaultdict(list)
    for candidate in sorted(candidates):
        for rank, key in enumerate(list_keys(candidate)):
            index[key].append((candidate, rank))
    return {
        (name, candidate): key
        for name in sorted(names)
        for rank, key in enumerate(list_keys(name))
        for candidate, candidate_rank in index.get(key, ())
        if 0 in (rank, candidate_rank)
    }
