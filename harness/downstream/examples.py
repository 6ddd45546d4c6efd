"""The simulated inputs that an analysis runs on when no file is given."""

from typing import Any

import numpy as np
import pandas as pd

from metbench.datasets.schema.errors import import_extra
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.inputs.mutations import MAF_COLUMNS

GLUCOSE_REACTIONS = {  # The equation, gene rule and subsystem of each reaction.
    "EX_glc_D[e]": ("glc_e <=>", "", "Exchange"),
    "EX_o2[e]": ("o2 <=>", "", "Exchange"),
    "EX_lac_L[e]": ("lac_e <=>", "", "Exchange"),
    "GLCt": ("glc_e <=> glc", "SLC2A1 or SLC2A3", "Glycolysis"),
    "HEX": ("glc + atp --> g6p", "HK1 or HK2", "Glycolysis"),
    "PYK": ("g6p --> 2 pyr + 3 atp", "PKM", "Glycolysis"),
    "MPC": ("pyr --> pyr_m", "MPC1 and MPC2", "Respiration"),
    "PDH": ("pyr_m --> accoa", "PDHA1 and PDHB", "Respiration"),
    "OXPHOS": ("accoa + 3 o2 --> 15 atp", "CS", "Respiration"),
    "LDH": ("pyr <=> lac", "LDHA or LDHB", "Fermentation"),
    "LACt": ("lac <=> lac_e", "SLC16A1", "Fermentation"),
    "biomass_reaction": ("10 atp -->", "", "Growth"),
}


def simulate_cancer_cohort() -> tuple[Inputs, pd.DataFrame, pd.DataFrame]:
    """Simulate 120 tumors and 40 matched normals. A metabolite's name says what was planted in it.

    Returns
    -------
    The inputs, a MAF table and a table of pathways.
    """
    rng, count = np.random.default_rng(0), 120
    subjects, patient = _create_ids("P{:03}", count), np.r_[:count, : count // 3]
    is_tumor = np.arange(len(patient)) < count
    index = subjects[patient] + np.where(is_tumor, "-T", "-N")
    stage, risk = rng.integers(4, size=count), rng.normal(size=count)
    mutant = {g: rng.random(count) < p for g, p in {"VHL": 0.5, "BAP1": 0.2, "TTN": 0.15}.items()}
    effects = {  # The number of metabolites, and their shift in each patient's tumor.
        "tumour": (6, np.full(count, 1.5)),
        "stage": (4, 0.6 * (stage - 1.5)),
        "BAP1": (4, -1.5 * (mutant["BAP1"] - 0.2)),
        "survival": (2, 1.5 * risk),
        "noise": (14, np.zeros(count)),
    }
    levels = {
        name: 20 + is_tumor * shift[patient] + rng.normal(size=len(index))
        for kind, (size, shift) in effects.items()
        for name in _create_ids(kind + "_{}", size)
    }
    outcomes = _censor(rng.exponential(60 * np.exp(-risk)), rng.uniform(20, 120, count))
    clinical = {"subject": subjects, "stage": np.array(["I", "II", "III", "IV"])[stage]}
    clinical |= {"age": rng.integers(40, 85, count), "treatment": rng.choice(["A", "B"], count)}
    samples = pd.DataFrame(clinical | outcomes).iloc[patient].set_axis(index)
    samples["group"] = np.where(is_tumor, "Tumor", "Normal")
    sequenced = rng.random(count) < 0.9
    calls = {(gene, "Missense_Mutation"): hits & sequenced for gene, hits in mutant.items()}
    maf = _create_maf({("MUC16", "Silent"): sequenced} | calls, index[:count])
    pathways = _create_pathways([f"{m.split('_')[0]} pathway" for m in levels], list(levels))
    return Inputs(pd.DataFrame(levels, index), samples=samples), maf, pathways


def simulate_subtypes(seed: int = 0) -> tuple[Inputs, pd.DataFrame, pd.DataFrame]:
    """Simulate 120 patients in four subtypes, of which each layer separates only two pairs.

    A layer's first 30 features are higher in one pair and its next 30 in the other. Subtype D has
    the highest hazard and most mutations of DRIVER. The column `planted` has the true subtype.

    Parameters
    ----------
    seed
        The random seed.

    Returns
    -------
    The inputs, a MAF table and a table of pathways.
    """
    rng, index, layers = np.random.default_rng(seed), _create_ids("P{:03}", 120), []
    planted = rng.permutation(np.arange(120) % 4)
    for names, pair in {"GENE{}": [2, 3], "metabolite {}": [1, 3], "miR-{}": [1, 2]}.items():
        levels = rng.normal(8, 1, 100) + rng.normal(0, 1, (120, 100))
        levels[np.isin(planted, pair), :30] += 1.5
        levels[~np.isin(planted, pair), 30:60] += 1.5
        layers.append(pd.DataFrame(2**levels, index, _create_ids(names, 100)))
    death = rng.exponential(60 / np.array([1, 1, 2, 4])[planted])
    samples = pd.DataFrame(_censor(death, rng.uniform(24, 120, 120)), index)
    samples["planted"] = np.array(list("ABCD"))[planted]
    calls = {
        ("DRIVER", "Missense_Mutation"): rng.random(120) < np.where(planted == 3, 0.7, 0.05),
        ("PASSENGER", "Missense_Mutation"): rng.random(120) < 0.25,
        ("PASSENGER", "Silent"): np.ones(120, bool),
    }
    rna, metabolites, mirna = layers
    pathways = _create_pathways(_create_ids("pathway {}", 10).repeat(10), rna.columns, "gene")
    return Inputs(metabolites, rna, {"mirna": mirna}, samples), _create_maf(calls, index), pathways


def simulate_patients(count: int = 100, width: int = 100) -> tuple[Inputs, pd.DataFrame]:
    """Simulate patients whose survival follows the metabolites `marker 1` to `marker 5`, and age.

    Parameters
    ----------
    count, width
        The numbers of patients and of metabolites.

    Returns
    -------
    The inputs, as raw intensities with missing values, and a table of pathways.
    """
    rng, index = np.random.default_rng(0), _create_ids("patient {:03}", count)
    names = [*_create_ids("marker {}", 5), *_create_ids("metabolite {}", width)[5:]]
    risk, age = rng.normal(size=(2, count))
    levels = 0.4 * rng.normal(size=(count, 3)) @ rng.normal(size=(3, width))
    levels[:, :5] = np.outer(risk, [1.3, 1.3, 1.3, -1.3, -1.3])
    levels += rng.normal(size=levels.shape) + rng.uniform(12, 20, width)
    intensities = pd.DataFrame(2**levels, index, names).mask(rng.random(levels.shape) < 0.1)
    death = 36 * np.exp(-0.8 * risk - 0.2 * age + 0.25 * rng.normal(size=count))
    samples = pd.DataFrame(_censor(death, rng.uniform(20, 150, count)), index)
    samples["age"], samples["stage"] = (
        (62 + 10 * age).round(),
        rng.choice(["I", "II", "III"], count),
    )
    titles = ["planted" if i < 5 else f"pathway {i // 5}" for i in range(width)]
    return Inputs(intensities, samples=samples), _create_pathways(titles, names)


def simulate_tissues(count: int = 60, width: int = 60) -> tuple[Inputs, pd.DataFrame]:
    """Simulate subjects with a normal sample and a tumor of type A or B.

    Each of three layers marks one of the three classes, by its first four features.

    Parameters
    ----------
    count, width
        The number of subjects, and of features in each layer.

    Returns
    -------
    The inputs and a table of pathways.
    """
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(count), 2)
    tissue = np.resize(["normal", "type A", "normal", "type B"], len(subject))
    index, layers = _create_ids("sample {:03}", len(subject)), {}
    for kind, marked in {"gene": "normal", "metabolite": "type A", "reaction": "type B"}.items():
        values = rng.normal(size=(len(index), width)) + rng.normal(0, 0.5, (count, width))[subject]
        values[tissue == marked, :4] += 2
        layers[kind] = pd.DataFrame(values, index, _create_ids(kind + " {}", width))
    titles = ["planted" if i < 4 else f"pathway {i // 4}" for i in range(width)]
    pathways = [_create_pathways(titles, layers[k].columns, k) for k in ("gene", "metabolite")]
    samples = {"subject": _create_ids("subject {}", count)[subject], "group": tissue}
    rna, metabolites, flux = layers.values()
    tables = 2 ** (metabolites + 15), 2 ** (rna + 6), {"flux": flux}
    return Inputs(*tables, pd.DataFrame(samples, index)), pd.concat(pathways, ignore_index=True)


def simulate_glucose_metabolism() -> tuple[Inputs, Any]:
    """Simulate the RNA of 20 tumor–normal pairs, whose tumors ferment more and respire less.

    Returns
    -------
    The inputs, and a `cobra.Model` that is small enough to solve by hand.
    """
    cobra = import_extra("cobra", "flux")
    model = cobra.Model("glucose")
    names = ["glc_e", "glc", "o2", "g6p", "pyr", "pyr_m", "accoa", "lac", "lac_e", "atp"]
    model.add_metabolites([cobra.Metabolite(name, compartment="c") for name in names])
    for name, (equation, rule, subsystem) in GLUCOSE_REACTIONS.items():
        model.add_reactions([reaction := cobra.Reaction(name, subsystem=subsystem)])
        reaction.build_reaction_from_string(equation)
        reaction.gene_reaction_rule = rule
    model.objective = "biomass_reaction"

    subjects, groups = _create_ids("P{:02}", 20).repeat(2), ["Normal", "Tumour"] * 20
    samples = pd.DataFrame({"subject": subjects, "group": groups}, subjects + ["-N", "-T"] * 20)
    # Relative to PKM. Glucose transport limits glycolysis, and PDH limits respiration.
    limiting = {"PKM": 1, "SLC2A1": 0.1, "SLC2A3": 0.05, "PDHA1": 0.15, "PDHB": 0.15, "ALB": 0}
    levels = pd.Series({gene.id: 1.5 for gene in model.genes} | limiting).sort_index()
    noise = np.random.default_rng(0).lognormal(0, 0.15, (len(samples), len(levels)))
    rna = pd.DataFrame(500 * levels.to_numpy() * noise, samples.index, levels.index)
    rna.loc[samples["group"] == "Tumour", ["SLC2A1", "PDHA1", "HK2", "LDHA"]] *= [3, 0.4, 3, 3]
    return Inputs(rna=rna, samples=samples), model


def _create_ids(template: str, count: int) -> pd.Index:
    return pd.Index([template.format(number) for number in range(1, count + 1)], dtype=object)


def _censor(death: np.ndarray, follow_up: np.ndarray) -> dict[str, Any]:
    status = np.where(death <= follow_up, "dead", "alive")
    return {"months": np.minimum(death, follow_up).round(1), "status": status}


def _create_maf(calls: dict[tuple[str, str], np.ndarray], index: pd.Index) -> pd.DataFrame:
    rows = [(*call, sample) for call, hits in calls.items() for sample in index[hits]]
    return pd.DataFrame(rows, columns=MAF_COLUMNS)


def _create_pathways(titles: Any, names: Any, kind: str = "metabolite") -> pd.DataFrame:
    return pd.DataFrame({"pathway": titles, "kind": kind, "name": names})
