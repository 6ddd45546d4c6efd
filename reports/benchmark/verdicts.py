"""The verdict on each row of a leaderboard, and the findings in a few sentences."""

import numpy as np
import pandas as pd

from metbench.reports.formatting import format_count, format_list, format_number, get_flag

VERDICTS = {
    "winner": "ahead of every other ranked method at sample q < 0.05",
    "highest": "the highest score, but not shown to beat every other method",
    "close": "not clearly behind the highest score",
    "untested": "not tested against the highest: one repeat cannot measure seed noise",
    "behind": "behind the highest score at sample q < 0.05",
    "floor": "the control, which predicts noise",
    "swept": "one of several settings scored on the truth, so not ranked",
    "partial": "a fit failed or is missing, so not ranked",
    "failed": "no fit succeeded",
}
SPLITTER_DESCRIPTIONS = {
    "held_out": "a whole cohort from its RNA",
    "feature_mask": "the hidden part of a cohort's panel",
    "sample_mask": "the hidden samples of a cohort",
    "kfold": "each fold of a cohort from its other folds",
}
OUTCOMES = {
    "winner": "{method} wins on {studies}.",
    "highest": "{method} is highest, but not a clear winner, on {studies}.",
    "floor": "No method is shown to beat the control on {studies}.",
    "unranked": "No method is ranked on {studies}.",
}
MAX_DETAILED_TASKS = 4


def get_verdicts(leaderboard: pd.DataFrame) -> pd.Series:
    """Return a key of ``VERDICTS`` for each row of ``leaderboard``."""
    task = [leaderboard["study"], leaderboard["splitter"]]
    has_competitor = _is_ranked(leaderboard).groupby(task).transform("sum") > 1
    has_close_row = _is_close(leaderboard).groupby(task).transform("any")
    conditions = {  # The first true condition applies.
        "failed": leaderboard["mean_rho"].isna(),
        "floor": get_flag(leaderboard, "control"),
        "swept": get_flag(leaderboard, "swept"),
        "partial": ~get_flag(leaderboard, "complete"),
        "winner": get_flag(leaderboard, "best") & has_competitor & ~has_close_row,
        "highest": get_flag(leaderboard, "best"),
        "behind": get_flag(leaderboard, "behind_best"),
        "untested": ~get_flag(leaderboard, "tested"),
    }
    verdicts = np.select(list(conditions.values()), list(conditions), "close")
    return pd.Series(verdicts, leaderboard.index)


def define_verdicts(verdicts: pd.Series) -> list[str]:
    """Return a definition of each verdict that occurs in ``verdicts``."""
    used = set(verdicts)
    return [f"{verdict} = {meaning}." for verdict, meaning in VERDICTS.items() if verdict in used]


def find_leader(rows: pd.DataFrame) -> pd.Series | None:
    """Return the highest of ``rows`` but the control, preferring ranked, then complete rows."""
    scored = rows["mean_rho"].notna() & ~get_flag(rows, "control")
    for candidates in (scored & _is_ranked(rows), scored & get_flag(rows, "complete"), scored):
        if candidates.any():
            return rows.loc[rows["mean_rho"][candidates].astype(float).idxmax()]
    return None


def describe_findings(leaderboard: pd.DataFrame) -> list[str]:
    """Summarize ``leaderboard``, which has a ``verdict`` column.

    Returns
    -------
    A paragraph per splitter; per study too, if there are at most ``MAX_DETAILED_TASKS`` of those.
    """
    tasks = leaderboard.groupby(["study", "splitter"], sort=False)
    if leaderboard["study"].nunique() == 1:
        return [_describe_task(splitter, rows) for (_, splitter), rows in tasks]
    if tasks.ngroups <= MAX_DETAILED_TASKS:
        return [f"{study}. {_describe_task(splitter, rows)}" for (study, splitter), rows in tasks]
    splitters = leaderboard.groupby("splitter", sort=False)
    return [f"{_describe_splitter(name)}: {_describe_studies(rows)}" for name, rows in splitters]


def _is_ranked(rows: pd.DataFrame) -> pd.Series:
    return rows["mean_rho"].notna() & get_flag(rows, "complete") & ~get_flag(rows, "swept")


def _is_close(rows: pd.DataFrame) -> pd.Series:
    """Flag the ranked rows that are not significantly behind the best."""
    return _is_ranked(rows) & ~get_flag(rows, "best") & ~get_flag(rows, "behind_best")


def _is_control_unbeaten(rows: pd.DataFrame) -> bool:
    return bool((get_flag(rows, "control") & (get_flag(rows, "best") | _is_close(rows))).any())


def _describe_splitter(splitter: str) -> str:
    description = SPLITTER_DESCRIPTIONS.get(splitter)
    return f"{splitter} (predicting {description})" if description else splitter


def _describe_studies(rows: pd.DataFrame) -> str:
    """Summarize one splitter's rows, grouping the studies by outcome and leading method."""
    studies: dict[tuple[str, str], list[str]] = {}
    for study, study_rows in rows.groupby("study", sort=False):
        leader = find_leader(study_rows)
        if leader is None or leader["verdict"] in ("swept", "partial"):
            outcome = "unranked", ""
        elif _is_control_unbeaten(study_rows):
            outcome = "floor", ""
        else:
            outcome = leader["verdict"], leader["method"]
        studies.setdefault(outcome, []).append(study)
    return " ".join(
        template.format(
            method=method,
            studies=format_list(names, max_count=8)
            if len(studies) > 1 or len(names) < 3
            else f"all {len(names)} studies",
        )
        for kind, template in OUTCOMES.items()
        for (outcome, method), names in studies.items()
        if outcome == kind
    )


def _describe_leader(rows: pd.DataFrame, leader: pd.Series | None) -> str:
    if leader is None:
        return "only the control has a score." if rows["mean_rho"].count() else "every fit failed."
    method, score = leader["method"], f"mean ρ {format_number(leader['mean_rho'])}"
    if leader["verdict"] == "swept":
        return f"{method} reaches {score}, which is inflated, since the sweep saw the truth."
    if leader["verdict"] == "partial":
        return f"no method finished every fit; {method} reaches {score} on the rest."
    if leader["verdict"] == "winner":
        return f"{method} wins, with {score}."
    is_close = _is_close(rows)
    untested = rows.loc[is_close & ~get_flag(rows, "tested"), "method"].tolist()
    if untested and leader["verdict"] == "highest":
        others = format_list(untested)
        return f"{method} leads with {score}; testing it against {others} needs more repeats."
    if _is_control_unbeaten(rows):
        return f"{method} has {score}, not clearly above the control's floor."
    if close := rows.loc[is_close, "method"].tolist():
        return f"{method} leads with {score}, but is not clearly ahead of {format_list(close)}."
    return f"{method} has {score}."


def _describe_task(splitter: str, rows: pd.DataFrame) -> str:
    leader = find_leader(rows)
    text = f"{_describe_splitter(splitter)}: {_describe_leader(rows, leader)}"
    if leader is None:
        return text
    total = format_count(leader["metabolites"], "metabolite")
    text += f" It predicts {leader['well_predicted']:,.0f} of {total} well"
    if pd.notna(within := leader["well_predicted_within"]):
        text += f" ({within:,.0f} within groups)"
    text += f", summed over {leader['targets']:.0f} targets." if leader["targets"] > 1 else "."
    if leader["verdict"] != "swept" and leader["settings_tried"] > 1:
        text += f" It was chosen from {leader['settings_tried']:.0f} settings scored on the truth."
    best_swept = rows.loc[get_flag(rows, "swept"), "mean_rho"].max()
    if leader["verdict"] != "swept" and pd.notna(best_swept):
        text += f" Swept rows reach {format_number(best_swept)} but are not ranked."
    return text
