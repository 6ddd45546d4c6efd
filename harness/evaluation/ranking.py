"""Ranking the methods: under one study and splitter, and over studies."""

from itertools import combinations

import numpy as np
import pandas as pd

from metbench.harness.evaluation.aggregation import METHOD
from metbench.harness.evaluation.bootstrap import Estimate
from metbench.harness.evaluation.comparisons import ALPHA, COLUMN, adjust_holm, evaluate_differences
from metbench.harness.evaluation.merging import KINDS, Variant, format_setting

_CONTROL = "metbench.methods.controls.Random"


def build_leaderboard(
    fits: pd.DataFrame, summary: pd.DataFrame, estimates: pd.DataFrame, overall: pd.DataFrame
) -> pd.DataFrame:
    """Rank the methods under each study and splitter, with the targets weighted equally.

    Parameters
    ----------
    fits
        The table of `merge_runs`.
    summary
        The table of that name.
    estimates, overall
        The first and the last table of `compare_methods`.

    Returns
    -------
    The table `leaderboard`, best first. A method that lacks a target comes last, since its mean is
    over a different task.
    """
    # In a target of one group, ρ within is ρ. Both columns must cover the same targets.
    has_groups = summary.groupby(METHOD)["mean_rho_within"].transform("count") > 0
    fallback = {
        f"{key}_within": summary[key].where(has_groups) for key in ("mean_rho", "well_predicted")
    }
    summary = summary.fillna(fallback).assign(
        metabolites=summary["candidates"],
        is_ok=summary["status"] == "ok",
        target_count=summary.groupby(COLUMN)["target"].transform("nunique"),
    )
    rows = summary.groupby(METHOD, sort=False)
    board = rows[
        list(summary.filter(regex="^(median_rho|mean_rho_within|seconds|metric:.*)$"))
    ].mean()
    totals = ["metabolites", *summary.filter(like="well_predicted")]
    board[totals] = rows[totals].sum(min_count=1)
    board["peak_mb"], board["targets"] = rows["peak_mb"].max(), rows["mean_rho"].count()
    board["repeats"] = rows["repeats"].min()
    scored = summary.dropna(subset="mean_rho")
    board["target_names"] = scored.groupby(METHOD)["target"].agg(", ".join)
    board["complete"] = rows["is_ok"].all() & (board["targets"] == rows["target_count"].max())
    board = board.reset_index().merge(estimates, "left", METHOD)
    intervals = [
        (e.value, *e.test()[:2]) if pd.notna(e) else (np.nan,) * 3 for e in board["estimate"]
    ]
    board[["mean_rho", "low", "high"]] = np.reshape(intervals, (-1, 3))
    board = board.merge(
        fits.drop_duplicates(METHOD).drop(columns=["target", "seed", "repeat"]), "left", METHOD
    )
    board["control"] = [fit.method_settings["_target_"] == _CONTROL for fit in board["fit"]]

    board["column"] = board.groupby(COLUMN, sort=False).ngroup()
    order = ["column", "complete", "mean_rho"]
    board = board.sort_values(
        order, ascending=[True, False, False], kind="stable", ignore_index=True
    )
    ranked = board[board["complete"] & ~board["swept"]]
    board["rank"] = ranked.groupby(COLUMN)["mean_rho"].rank(ascending=False)
    best = ranked.drop_duplicates(COLUMN)
    versus_best = _compare_with(board, best, overall)
    board["best"] = board.index.isin(best.index)
    board["behind_best"] = (versus_best["sample_q"] < ALPHA) & (versus_best["difference"] < 0)
    board["tested"] = versus_best["sample_q"].notna() | versus_best["difference"].isna()
    return board


def build_main_table(leaderboard: pd.DataFrame, overall: pd.DataFrame) -> pd.DataFrame:
    """Add each method's mean rank, and its test against the baseline, to the leaderboard.

    Parameters
    ----------
    leaderboard, overall
        The tables of `build_leaderboard` and `compare_methods`.

    Returns
    -------
    The table `main_table`. In each column, `baseline_q` is corrected over the comparisons with the
    baseline only.
    """
    baselines = leaderboard[leaderboard["baseline"]]
    versus = _compare_with(leaderboard, baselines, overall)
    q = versus.groupby(COLUMN)["sample_p"].transform(adjust_holm)
    is_better, is_worse = ((q < ALPHA) & (sign * versus["difference"] > 0) for sign in (1, -1))
    # As for `winner`, a row that is one of a sweep beats no other.
    is_worse &= ~leaderboard["column"].isin(baselines.loc[baselines["swept"], "column"])
    return leaderboard.assign(
        mean_rank=leaderboard["method"].map(_rank_columns(leaderboard).mean(axis=1)),
        versus_baseline=np.select(
            [is_better & ~leaderboard["swept"], is_worse], ["better", "worse"], ""
        ),
        baseline_difference=versus["difference"],
        baseline_p=versus["sample_p"],
        baseline_q=q,
    )


def rank_over_studies(
    leaderboard: pd.DataFrame, overall: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Rank and compare the methods under each splitter, with the studies weighted equally.

    A pair is tested on its own difference in mean ρ. Nemenyi's test of mean ranks is not used,
    since there a third method can create a difference between two others.

    Parameters
    ----------
    leaderboard, overall
        The tables of `build_leaderboard` and `compare_methods`.

    Returns
    -------
    The tables `ranking` and `win_rates`. Only methods that are ranked in every study are compared.
    """
    rankings, win_rates = [], []
    for splitter, board in leaderboard.groupby("splitter", sort=False):
        ranks = _rank_columns(board)
        by_method = dict(zip(ranks.index, ranks.to_numpy(), strict=True))
        tests = overall[overall["splitter"] == splitter]
        tests = tests[tests["method_a"].isin(ranks.index) & tests["method_b"].isin(ranks.index)]
        estimates: dict[tuple[str, str], list[Estimate]] = {}
        for a, b, estimate in tests[["method_a", "method_b", "estimate"]].to_numpy():
            estimates.setdefault((a, b), []).append(estimate)
        rows = [
            (
                splitter,
                a,
                b,
                np.mean(np.sign(by_method[b] - by_method[a]) + 1) / 2,
                Estimate.average(parts),
            )
            for (a, b), parts in estimates.items()
        ]
        pairs = pd.DataFrame(
            rows, columns=["splitter", "method_a", "method_b", "win_rate", "estimate"]
        )
        pairs = evaluate_differences(pairs.assign(studies=ranks.shape[1]), ["splitter"])
        win_rates += [pairs, _mirror_pairs(pairs).assign(win_rate=1 - pairs["win_rate"])]

        table = board.groupby("method", sort=False).agg(
            studies=("rank", "count"), mean_rho=("mean_rho", "mean")
        )
        table["mean_rank"] = ranks.mean(axis=1)
        table["win_rate"] = (len(ranks) - table["mean_rank"]) / (len(ranks) - 1 or np.nan)
        table = table.sort_values(["mean_rank", "mean_rho"], ascending=[True, False])
        table["group_end"] = _find_groups(table["mean_rank"].dropna(), pairs)
        rankings.append(table.reset_index().assign(splitter=splitter))
    return pd.concat(rankings or [pd.DataFrame()]), pd.concat(win_rates or [pd.DataFrame()])


def build_sweeps(leaderboard: pd.DataFrame) -> pd.DataFrame:
    """Build the table `sweeps`: mean ρ against each swept setting, of any of `KINDS`."""
    points = []
    columns = [*METHOD, "mean_rho", "low", "high", "variants"]
    for row in leaderboard.dropna(subset="mean_rho")[columns].to_dict("records"):
        for kind, variant in zip(KINDS, row["variants"], strict=True):
            for setting, value in variant.swept:
                others = tuple(item for item in variant.swept if item[0] != setting)
                is_number = isinstance(value, int | float) and not isinstance(value, bool)
                point = {kind: Variant(variant.name, others).label, "setting": setting}
                points.append(
                    row | point | {"value": value if is_number else format_setting(value)}
                )
    return pd.DataFrame(points)


def _rank_columns(board: pd.DataFrame) -> pd.DataFrame:
    """Return methods × columns: the ranks among the methods that are ranked in every column."""
    ranks = board.dropna(subset="rank").pivot(index="method", columns="column", values="rank")
    return ranks.dropna().rank()


def _find_groups(mean_ranks: pd.Series, pairs: pd.DataFrame) -> pd.Series:
    """Return the last mean rank of each maximal run of methods of which no two differ."""
    significant = pairs.loc[pairs["sample_q"] < ALPHA, ["method_a", "method_b"]]
    different = set(map(frozenset, significant.to_numpy()))
    methods, ends, previous_end = mean_ranks.index.tolist(), {}, 0
    for start, method in enumerate(methods):
        end = max(start, previous_end)
        while end + 1 < len(methods) and different.isdisjoint(
            map(frozenset, combinations(methods[start : end + 2], 2))
        ):
            end += 1
        if end > max(start, previous_end):
            ends[method] = mean_ranks.iloc[end]
        previous_end = end
    return pd.Series(ends, dtype=float)


def _mirror_pairs(pairs: pd.DataFrame) -> pd.DataFrame:
    mirrored = pairs.rename(columns={"method_a": "method_b", "method_b": "method_a"})
    return mirrored.assign(difference=-pairs["difference"])


def _compare_with(board: pd.DataFrame, others: pd.DataFrame, overall: pd.DataFrame) -> pd.DataFrame:
    """Compare each row with the method of `others` in its column, as the row minus that method."""
    pairs = pd.concat([overall, _mirror_pairs(overall)])
    pairs = pairs.merge(others[METHOD].rename(columns={"method": "method_b"}))
    return board[METHOD].merge(pairs.rename(columns={"method_a": "method"}), "left", METHOD)
