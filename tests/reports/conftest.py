"""Synthetic result tables, in the shapes that the harness gives to the reports."""

import re
from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest

SPECIAL_NAMES = [
    "C18:1 LPC",
    "5'-AMP",
    "<b>",
    "a_b%",
    "α-ketoglutarate",
    "=1+1",
    "$x^$",
    "[red]a|b",
]
MEAN_RHO = {"ridge": 0.4, "unitedmet": 0.3, "lasso": 0.15, "random": 0.0}
TASK = ["study", "splitter"]
TARGET = [*TASK, "target"]
OPTIONAL = ["sweeps", "tuning", "downstream", "importance", "calibration", "classes"]


def make_tables(
    mean_rho=MEAN_RHO,
    studies=("toy",),
    splitters=("held_out",),
    targets=("lung", "blood"),
    metabolites=30,
    swept=(),
    failed=(),
    baseline=None,
):
    """`mean_rho` is each method's mean ρ; `failed` lists (method, target)."""
    rng = np.random.default_rng(0)
    names = [*SPECIAL_NAMES, *(f"metabolite {i}" for i in range(metabolites - len(SPECIAL_NAMES)))]
    predictability = rng.normal(0, 0.15, len(names))
    parts, fits = [], []
    for study, splitter, target, method in product(studies, splitters, targets, mean_rho):
        fit = {"study": study, "splitter": splitter, "target": target, "method": method}
        if (method, target) in failed:
            fits.append(fit | {"status": "failed", "error": "ValueError: <i> went wrong"})
            continue
        rho = np.tanh(mean_rho[method] * (1 + 4 * predictability) + rng.normal(0, 0.08, len(names)))
        sd = 0.28 - 0.05 * rho + rng.normal(0, 0.005, len(names))
        gives_sd = method.startswith("unitedmet")
        part = {"metabolite": names, "rho": rho, "rho_within": 0.7 * rho}
        part |= {"well_predicted": rho > 0.3, "sd": sd if gives_sd else np.nan, "error": 0.3}
        parts.append(pd.DataFrame(fit | part))
        fit |= {"metabolites": len(names), "median_rho": np.median(rho), "mean_rho": rho.mean()}
        fit |= {"well_predicted": (rho > 0.3).sum(), "median_rho_within": 0.7 * np.median(rho)}
        fit |= {"well_predicted_within": (rho > 0.4).sum(), "repeats": 1, "peak_mb": 412.3}
        fit |= dict.fromkeys(
            ["sd_error_metabolites", "sd_error_cells"], 0.4 if gives_sd else np.nan
        )
        fits.append(fit | {"seconds": 100 * mean_rho[method] ** 2, "status": "ok", "error": ""})
    numbers = """metabolites median_rho mean_rho well_predicted median_rho_within repeats seconds
        well_predicted_within sd_error_metabolites sd_error_cells peak_mb""".split()  # noqa: SIM905
    summary = pd.DataFrame(fits).reindex(columns=[*TARGET, "method", *numbers, "status", "error"])
    tables = {"summary": summary, "leaderboard": _make_leaderboard(summary, swept)}
    tables["main_table"] = _make_main_table(tables["leaderboard"], targets, baseline)
    tables |= _make_ranking(tables["main_table"]) | dict.fromkeys(OPTIONAL, pd.DataFrame())
    citations = [f"Author et al., {study}." for study in studies]
    tables["studies"] = pd.DataFrame({"study": studies, "citation": citations, "terms": "CC BY."})
    if not parts:
        rest = ["metabolites", "comparisons", "overall", "reproducible", "agreement", "examples"]
        return tables | dict.fromkeys(rest, pd.DataFrame())
    scores = pd.concat(parts, ignore_index=True)
    reproducible = _make_reproducible(scores)
    classes = reproducible[reproducible["class"] != ""].groupby([*TASK, "method", "class"])["rho"]
    levels = pd.DataFrame({"level": [0.1, 0.3, 0.5, 0.8, 0.9, 0.95], "scale": "rank"})
    with_sd = scores.dropna(subset="sd")[[*TASK, "method"]].drop_duplicates()
    return tables | {
        "metabolites": scores,
        "classes": classes.agg(metabolites="size", mean_rho="mean").reset_index(),
        "calibration": with_sd.merge(levels.assign(coverage=levels["level"] ** 1.5), "cross"),
        "importance": _make_importance(reproducible[reproducible["method"] == "ridge"]),
        "comparisons": _make_pairs(summary, TARGET),
        "overall": _make_pairs(tables["leaderboard"], TASK),
        "reproducible": reproducible,
        "agreement": _make_agreement(scores),
        "examples": _make_examples(scores, rng),
    }


def _make_leaderboard(summary, swept):
    fits = summary.groupby([*TASK, "method"], sort=False)
    board = fits[["mean_rho", "median_rho", "seconds", "peak_mb"]].mean()
    counts = ["well_predicted", "metabolites", "well_predicted_within"]
    board[counts] = fits[counts].sum()
    board["targets"] = fits["mean_rho"].count()
    board["complete"] = board["targets"] == fits.size()
    board = board.reset_index()
    rho = board["mean_rho"]
    board = board.assign(low=rho - 0.03, high=rho + 0.03, mean_rho_within=0.7 * rho)
    board = board.assign(swept=board["method"].isin(swept), control=board["method"] == "random")
    ranked = rho.where(board["complete"] & ~board["swept"])
    top = ranked.groupby([board["study"], board["splitter"]]).transform("max")
    return board.assign(
        best=ranked == top,
        behind_best=ranked < top - 0.05,
        tested=True,
        rank=ranked.groupby([board["study"], board["splitter"]]).rank(ascending=False),
        repeats=5,
        settings_tried=1,
        well_predicted_mean=board["well_predicted"],
        well_predicted_paper=board["well_predicted"] // 2,
    )


def _make_main_table(board, targets, baseline):
    is_baseline = board["method"] == baseline
    tasks = [board["study"], board["splitter"]]
    gap = board["mean_rho"] - board["mean_rho"].where(is_baseline).groupby(tasks).transform("max")
    return board.assign(
        mean_rank=board.groupby("method")["rank"].transform(lambda ranks: ranks.mean(skipna=False)),
        baseline=is_baseline,
        versus_baseline=np.select([gap > 0.05, gap < -0.05], ["better", "worse"], ""),
        baseline_q=np.where(gap.abs() > 0.05, 0.002, 0.4),
        target_names=", ".join(targets),
    )


def _make_ranking(main_table):
    """Methods differ significantly if their mean ρ differs by more than 0.05."""
    rankings, pairs = [], []
    for splitter, rows in main_table.groupby("splitter", sort=False):
        rho = rows.dropna(subset="rank").pivot(index="study", columns="method", values="mean_rho")
        for a, b in permutations(rho, 2):
            gap = (rho[a] - rho[b]).mean()
            q = 0.002 if abs(gap) > 0.05 else 0.4
            pairs.append([splitter, a, b, len(rho), (rho[a] > rho[b]).mean(), gap, q])
        ranks, means = rho.rank(axis=1, ascending=False).mean().sort_values(), rho.mean()
        ends = pd.Series({m: ranks[means >= means[m] - 0.05].max() for m in ranks.index})
        ends = ends.where((ends > ranks) & ~ends.duplicated()) if len(ranks) else ranks
        ranking = pd.DataFrame({"mean_rank": ranks, "mean_rho": means, "group_end": ends})
        ranking["win_rate"] = (len(ranks) - ranks) / max(len(ranks) - 1, 1)
        ranking = ranking.sort_values("mean_rank").reset_index(names="method")
        rankings.append(ranking.assign(splitter=splitter, studies=len(rho)))
    columns = ["splitter", "method_a", "method_b", "studies", "win_rate", "difference", "sample_q"]
    return {"ranking": pd.concat(rankings), "win_rates": pd.DataFrame(pairs, columns=columns)}


def _make_importance(metabolites):
    ranks = np.arange(1, 9)
    top = {"rank": ranks, "predictor": SPECIAL_NAMES, "importance": 0.3 / ranks * (-1) ** ranks}
    return metabolites[[*TASK, "method", "metabolite", "rho"]].merge(pd.DataFrame(top), "cross")


def _make_pairs(table, keys):
    rows = []
    for key, fits in table.dropna(subset="mean_rho").groupby(keys, sort=False):
        for a, b in combinations(fits.itertuples(), 2):
            gap = a.mean_rho - b.mean_rho
            q = 0.002 if abs(gap) > 0.05 else 0.4
            winner = "" if q > 0.05 else a.method if gap > 0 else b.method
            rows.append([*key, a.method, b.method, gap, gap - 0.04, gap + 0.04, q, q**4, winner])
    columns = ["method_a", "method_b", "difference", "low", "high", "sample_q", "wilcoxon_p"]
    return pd.DataFrame(rows, columns=[*keys, *columns, "winner"])


def _make_reproducible(scores):
    table = scores.groupby([*TASK, "method", "metabolite"], sort=False, as_index=False).agg(
        cohorts=("rho", "size"), well_predicted_in=("well_predicted", "sum"), rho=("rho", "median")
    )
    classes = np.array(["Lipid", "Amino acid", "Lipid", "<u>", ""])
    table["class"] = classes[pd.factorize(table["metabolite"])[0] % len(classes)]
    return table.assign(
        reproducible=table["well_predicted_in"] > np.maximum(table["cohorts"] / 2, 1)
    )


def _make_agreement(scores):
    rows = []
    for key, fit in scores.groupby([*TASK, "method"], sort=False):
        rho = fit.pivot(index="metabolite", columns="target", values="rho")
        rows += [[*key, a, b, len(rho), rho[a].corr(rho[b])] for a, b in combinations(rho, 2)]
    return pd.DataFrame(
        rows, columns=[*TASK, "method", "target_a", "target_b", "metabolites", "rho"]
    )


def _make_examples(scores, rng):
    best = (
        scores.nlargest(len(scores), "rho")
        .groupby(TASK)
        .head(4)[[*TARGET, "method", "metabolite", "rho"]]
    )
    truth = np.arange(40) / 40
    samples = pd.DataFrame({"group": ["normal", "tumour"] * 20, "true_rank": truth})
    table = best.sort_index().merge(samples, how="cross")
    return table.assign(predicted_rank=table["true_rank"] + rng.normal(0, 0.15, len(table)))


def make_optional_tables(splitter="held_out"):
    fit = {"study": "toy", "splitter": splitter}
    values = {"dimensions": [10, 30, 100], "reference_fraction": [0.25, 0.5, 1], "loss": ["a", "$"]}
    sweeps = pd.DataFrame(
        fit | {"method": "unitedmet", "setting": name, "value": value, "mean_rho": 0.1 + index / 20}
        for name in values
        for index, value in enumerate(values[name])
    )
    fits = [fit | {"target": target, "seed": 0, "repeat": 0} for target in ("lung", "blood")]
    tuning = pd.DataFrame(
        fit
        | {"method": "unitedmet", "rule": "nested", "settings": f"dimensions={value}"}
        | {"setting": "dimensions", "value": value, "score": score + n / 30, "chosen": value == 30}
        for n, fit in enumerate(fits)
        for value, score in [(10, 0.1), (30, 0.2), (100, 0.15)]
    )
    downstream = pd.DataFrame(
        fit | {"method": method, "analysis": "subtypes", "measure": "ari", "value": value + n / 10}
        for n, fit in enumerate(fits)
        for method, value in [("rna_alone", 0.5), ("ridge", 0.3)]
    )
    sweeps = sweeps.assign(low=sweeps["mean_rho"] - 0.02, high=sweeps["mean_rho"] + 0.02)
    return {"sweeps": sweeps, "tuning": tuning, "downstream": downstream}


def make_imputation(reliable=3, likeness=0.9, group_effect=0.0):
    rng = np.random.default_rng(0)
    about = {"method": "unitedmet", "metabolite": SPECIAL_NAMES}
    rho = np.linspace(0.6, -0.1, len(SPECIAL_NAMES))
    cohorts = np.repeat(["RC18", "RC20", "new"], 30)
    samples = pd.DataFrame({"cohort": cohorts, "sample": range(90), "is_target": cohorts == "new"})
    target = {"name": "new", "samples": 30, "genes": 1500, "reference_genes": 2000}
    target |= {"reference_samples": 60, "rule": "Reliable means well predicted in both cohorts."}
    center = np.where(samples["is_target"], likeness, 0.9)
    x, y = rng.normal(size=(2, 90))
    return {
        "reliability": pd.DataFrame(
            about
            | {
                "rho": rho,
                "rho_overall": rho + group_effect,
                "reliable": np.arange(8) < reliable,
                "class": ["Lipid", ""] * 4,
            }
        ),
        "target": pd.DataFrame([target]),
        "likeness": samples.assign(likeness=rng.normal(center, 0.01)),
        "map": samples.assign(method="unitedmet", group=["tumour", "normal"] * 45, x=x, y=y),
        "uncertainty": pd.DataFrame(about | {"sd": 0.25}),
    }


@pytest.fixture(scope="session")
def special_names():
    """Names that are markup in HTML, LaTeX, Markdown, spreadsheets, matplotlib or rich."""
    return SPECIAL_NAMES


@pytest.fixture(scope="session")
def create_tables():
    return make_tables


@pytest.fixture(scope="session")
def create_imputation():
    return make_imputation


@pytest.fixture(scope="session")
def full_report(tmp_path_factory):
    """The directory of a report with every section, and special characters throughout."""
    from metbench.reports.benchmark import build_benchmark_document
    from metbench.reports.renderers.writing import write_document

    mean_rho = MEAN_RHO | {"<b>": 0.2, "_$x^$ 50%": 0.1}
    targets, failed = ("lung", "α/$^$"), [("lasso", "lung")]
    results = make_tables(mean_rho, targets=targets, failed=failed, baseline="<b>")
    directory = tmp_path_factory.mktemp("report")
    write_document(
        build_benchmark_document(results | make_optional_tables(), ["A note on <script>."]),
        directory,
    )
    return directory


@pytest.fixture
def read_terminal(capsys, monkeypatch):
    """Emulate a terminal of 80 columns; the function returns its output without styles."""
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "80"}.items():
        monkeypatch.setenv(name, value)
    return lambda: re.sub(r"\x1b\[\d*m", "", capsys.readouterr().out)


@pytest.fixture(scope="session")
def large_tables():
    """16 methods × 5 studies × 4 splitters, with the names of the built-in ones."""
    methods = """covary elastic_net ridge lasso_ranked boosting mlp pls factor_model forest
        unitedmet knn signature metabolites_only mirth group_mean random"""
    return make_tables(
        dict(zip(methods.split(), np.linspace(0.4, -0.01, 16), strict=True)),
        studies=["ccle", "ccle_raw", "rat", "tumours", "rc20"],
        splitters=["held_out", "feature_mask", "sample_mask", "kfold"],
        targets=["blood", "breast_gynae", "digestive", "lung"],
        metabolites=10,
        baseline="unitedmet",
    )
