"""What the public studies are, and whom to cite. This module imports no library."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class StudyInfo:
    """The description of a built-in study.

    Parameters
    ----------
    name
        The value of `study=`.
    description, size
        The material, and the counts of cohorts, samples and features.
    download_bytes
        The size of its files; None where that is not known in advance.
    source, citation, terms
        Where the files come from, what to cite, and the terms of use.
    by_subject
        The study's default for `by_subject`.
    """

    name: str
    description: str
    size: str
    download_bytes: int | None
    source: str
    citation: str
    terms: str
    by_subject: bool = True


@dataclass(frozen=True)
class PublishedResults:
    """What a paper's text reports for the `held_out` splitter on a study.

    Parameters
    ----------
    method
        The paper's own method.
    scored_counts
        For each target, the metabolites that were scored.
    well_predicted_range
        The lowest and highest fraction of them, over the targets, that `method` predicted well.
    reproducible_count
        The metabolites that `method` predicted well in at least three of the four targets.
    wilcoxon_p
        For each other method and target, the signed-rank p-value with which `method` beat it.
    """

    method: str
    scored_counts: Mapping[str, int]
    well_predicted_range: tuple[float, float]
    reproducible_count: int
    wilcoxon_p: Mapping[str, Mapping[str, float]]

    def describe(self) -> list[str]:
        """State the results in sentences, to be printed beside those of a run."""
        low, high = self.well_predicted_range
        targets = "; ".join(
            f"{target} {low * count:.0f} to {high * count:.0f} of {count}"
            for target, count in self.scored_counts.items()
        )
        return [
            f"In the paper, {self.method} predicts well {low:.0%} to {high:.0%} of each held-out "
            f"cohort's metabolites. That range corresponds to: {targets}.",
            f"There, {self.reproducible_count} metabolites are reproducibly well predicted, and "
            f"{self.method} beats {' and '.join(self.wilcoxon_p)} in every cohort.",
        ]


_CCLE_SOURCE = (
    "CCLE metabolomics and DepMap expression, from jannikfranken/Data_Exploration and "
    "fhdsl/Intermediate_R on GitHub"
)
_CCLE_CITATION = (
    "Li H, Ning S, Ghandi M, et al. The landscape of cancer cell line metabolism. "
    "Nat Med 25, 850–860 (2019). doi:10.1038/s41591-019-0404-8. Expression: DepMap."
)
_CCLE_TERMS = (
    "The repository of the expression is under CC BY 4.0; that of the metabolomics states no "
    "license. The terms of CCLE and DepMap apply."
)
_CAMP_SOURCE = "Cancer Atlas of Metabolic Profiles, from reznik-lab/CAMP-shiny-app on GitHub"
_CAMP_CITATION = (
    "Benedetti E, Liu EM, Tang C, et al. A multimodal atlas of tumour metabolism reveals the "
    "architecture of gene–metabolite covariation. Nat Metab 5, 1029–1044 (2023). "
    "doi:10.1038/s42255-023-00817-8."
)
_CAMP_TERMS = (
    "The repository is under the MIT license. Each cohort's authors may set further terms."
)

_STUDIES = (
    StudyInfo(
        "ccle",
        "cancer cell lines, log metabolite levels",
        "4 cohorts, 644 samples, 535 genes, 225 metabolites",
        5_141_315,
        _CCLE_SOURCE,
        _CCLE_CITATION,
        _CCLE_TERMS,
    ),
    StudyInfo(
        "ccle_raw",
        "lung and blood cancer cell lines, raw intensities",
        "2 cohorts, 331 samples, 535 genes, 225 metabolites",
        6_824_119,
        _CCLE_SOURCE,
        _CCLE_CITATION,
        _CCLE_TERMS,
    ),
    StudyInfo(
        "rat",
        "two muscles and fat of the same endurance-trained rats",
        "3 cohorts, 146 samples, 13,342 to 15,925 genes, 196 to 949 metabolites",
        5_266_344,
        "MoTrPAC, from MoTrPAC/MotrpacRatTraining6moMuscleData (commit 9ac3ae5) and "
        "MoTrPAC/MotrpacRatTraining6moWATData (commit 997c008) on GitHub",
        "MoTrPAC Study Group. Temporal dynamics of the multi-omic response to endurance exercise "
        "training. Nature 629, 174–183 (2024). doi:10.1038/s41586-023-06877-w.",
        "The repositories are under the MIT license. Publications must acknowledge MoTrPAC and "
        "state the data's version: MotrpacRatTraining6moMuscleData at 9ac3ae5, "
        "MotrpacRatTraining6moWATData at 997c008.",
        by_subject=False,
    ),
    StudyInfo(
        "tumours",
        "kidney, breast and pancreas tumors and normal tissue",
        "4 cohorts, 102 samples, 20,028 to 23,000 genes, 307 to 951 metabolites",
        16_644_194,
        _CAMP_SOURCE,
        _CAMP_CITATION,
        _CAMP_TERMS,
    ),
    StudyInfo(
        "rc20",
        "kidney tumors and normal tissue, one of the UnitedMet paper's cohorts",
        "1 cohort, 76 samples, 23,001 genes, 904 metabolites",
        4_125_720,
        "Cohort RC20 (Golkaram et al. 2022, Tang et al. 2023), from biodatalab/iModMix on GitHub",
        f"{_CAMP_CITATION} Cohort: Golkaram et al. 2022; Tang et al. 2023.",
        "The repository is under GPL-3.0. The cohort's authors may set further terms.",
    ),
    StudyInfo(
        "ccrcc",
        "the UnitedMet paper's four kidney cancer cohorts",
        "4 cohorts, 341 samples, 20,171 shared genes, 130 to 1,012 metabolites",
        None,
        "Zenodo record 10.5281/zenodo.11286535, and the sample mapping from reznik-lab/UnitedMet "
        "on GitHub",
        "Xie AX, Tansey W, Reznik E. UnitedMet harnesses RNA–metabolite covariation to impute "
        "metabolite levels in clinical samples. Nat Cancer 6, 892–906 (2025). "
        "doi:10.1038/s43018-025-00943-0.",
        "The mapping's repository is under the MIT license. For the tables, see the Zenodo record.",
    ),
    StudyInfo(
        "camp",
        "the Cancer Atlas of Metabolic Profiles",
        "14 cohorts, 988 samples",
        None,
        _CAMP_SOURCE,
        _CAMP_CITATION,
        _CAMP_TERMS,
    ),
)
STUDIES = {study.name: study for study in _STUDIES}

PUBLISHED_RESULTS = {
    # From the text and the legend of Figure 2. Exact counts are only in Supplementary Table 2.
    "ccrcc": PublishedResults(
        method="unitedmet",
        scored_counts={"CPTAC": 156, "CPTAC_val": 129, "RC18": 709, "RC20": 718},
        well_predicted_range=(0.48, 0.67),
        reproducible_count=59,
        wilcoxon_p={
            "lasso": {"CPTAC": 2.1e-11, "CPTAC_val": 6.4e-12, "RC18": 6.6e-6, "RC20": 1.7e-33},
            "mirth": {"CPTAC": 2.7e-8, "CPTAC_val": 6.8e-4, "RC18": 2.1e-11, "RC20": 4e-3},
        },
    )
}
