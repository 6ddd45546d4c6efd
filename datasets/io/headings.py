"""The headings that tools and people use, spelled as `normalize_heading` returns them."""

import re
from collections.abc import Iterable


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _compile_phrases(nouns: str, modifiers: str) -> re.Pattern[str]:
    """Match a subject's heading, or any concatenation of these words that contains a noun."""
    noun, modifier = "|".join(nouns.split()), "|".join(modifiers.split())
    return re.compile("|".join([f"(?!(?:{modifier})*$)(?:{noun}|{modifier})+", *_SUBJECTS]))


# In order of preference.
SAMPLE_IDS = _split_words(
    "samplename sampleid sample samples sampleidentification sampleidentifier samplebarcode "
    "samplecode replicatename barcode rnaid metaboliteid"
)
FEATURE_IDS = _split_words(
    "feature featureid gene genes geneid genename genesymbol symbol hgncsymbol hugosymbol ensembl "
    "ensemblid ensemblgeneid metabolite metabolites metabolitename compound compoundname analyte "
    "molecule moleculename biochemical biochemicalname chemicalname probe probeid"
)
ROW_NUMBERS = ("", "unnamed0", "x", "index", "row", "no")

CONTROL_ID = re.compile(r"qc|blank|^pool(ed)?$", re.IGNORECASE)

_PERSON = "(client|param|study)?(subject|patient|participant|donor|individual|volunteer)"
_KEY = "(id|identifier|no|number|name|code)"
_SUBJECTS = (
    *("subject", "subjectid", "patientid", "participantid", "donorid", "patient", "donor"),
    f"{_PERSON}(oranimal)?{_KEY}?",
    f"(animal|mouse|rat){_KEY}|caseid",
)

_SUMMARIES = "total totals sum mean average median std stdev"
_SAMPLE_NOUNS = f"""{_SUMMARIES} age sex gender bmi height weight mass stage grade survival status
    label class group condition treatment factor factors type material species description subject
    patient participant donor id identifier identification code barcode name number index batch
    plate well box vial rack position replicate run order injection timepoint time date day days
    months years dose volume amount dilution size count depth reads purity ploidy rin tic protein
    osmolality temperature score length rt ri mz (?<=.)no$"""
_SAMPLE_MODIFIERS = """sample client parent tumor tumour tissue cell body wet dry extraction
    acquisition measurement collection storage normalization norm scaling ion current signal area
    intensity at diagnosis of nr num bar grand library lib overall os pfs mapped rna dna content
    conc concentration mg kg ul ml"""
_FEATURE_NOUNS = """chr chrom chromosome start end stop strand width len gc entrez ncbi ids biotype
    symbol retention cas hmdb kegg pubchem chebi chemspider inchikey formula adduct charge ccs ppm
    pathway platform quality npeaks snr unit units lod loq lloq uloq pvalue pval padj qvalue fdr
    logfc log2fc foldchange lfcse stat aveexpr logcpm variance sd cv rsd min max landmark limit"""
_FEATURE_MODIFIERS = """gene transcript tx exon effective eff cds base med expected diff delta row
    compound comp chemical metabolon metabolite feature probe peak good meta molecular exact calc
    monoisotopic sort super sub avg expr expression adj percent pct log2"""

_TRAITS = """label class condition batch plate replicate age sex gender bmi stage grade timepoint
    runorder injectionorder description chromosome length"""

_ANNOTATIONS = {
    "other": _compile_phrases(f"{_SUMMARIES} group", "grand"),
    "genes": _compile_phrases(f"{_SUMMARIES} group {_TRAITS}", "grand"),
    "samples": _compile_phrases(
        f"{_SAMPLE_NOUNS} {_FEATURE_NOUNS}", f"{_SAMPLE_MODIFIERS} {_FEATURE_MODIFIERS}"
    ),
    **dict.fromkeys(("rna", "metabolites"), _compile_phrases(_SAMPLE_NOUNS, _SAMPLE_MODIFIERS)),
}
_UNIT = re.compile(r"(?<=\w)\s*[(\[](?!\d+.$)[^][()]*[)\]]$")
_PUNCTUATION = re.compile(r"[\W_]")


def normalize_heading(name: str) -> str:
    """Remove case and punctuation, so that `Sample ID` equals `sample_id`."""
    return _PUNCTUATION.sub("", name).casefold()


def find_subject_heading(names: Iterable[str]) -> str | None:
    """Return the heading that most clearly denotes a sample's subject, or None."""
    keys = {name: normalize_heading(name) for name in names}
    return next((n for p in _SUBJECTS for n, key in keys.items() if re.fullmatch(p, key)), None)


def is_annotation(name: str, among: str) -> bool:
    """Return whether a heading such as `Age (years)` or `tx_length` names an annotation.

    Parameters
    ----------
    name
        The heading of a column or row.
    among
        What its neighbors are: `samples`, or features of the kind `rna`, `metabolites` or
        `other`. Age or stage may be what a table of another kind measures. `genes` is `rna`
        without the words that are also gene symbols, such as `run`.
    """
    key = normalize_heading(_UNIT.sub("", name))
    return len(key) < 50 and bool(_ANNOTATIONS[among].fullmatch(key))
