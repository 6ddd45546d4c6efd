import pandas as pd

from metbench.reports.imputation import REPORT_PATTERNS, build_imputation_document
from metbench.reports.renderers.writing import write_document


def test_report_leads_with_the_reliable_count(create_imputation, tmp_path):
    document = build_imputation_document(create_imputation(reliable=3), [])
    write_document(document, tmp_path)
    assert document.lead[0].startswith("3 of 8 metabolites imputed by unitedmet can be trusted")
    assert "unlike" not in document.lead[1]
    assert {p.stem for p in tmp_path.glob("figures/*.png")} == {"reliability", "likeness", "map"}
    for path in tmp_path.rglob("*.*"):
        assert any(map(path.relative_to(tmp_path).full_match, REPORT_PATTERNS)), path


def test_report_states_when_none_is_reliable(create_imputation):
    assert (
        build_imputation_document(create_imputation(reliable=0), [])
        .lead[0]
        .startswith("None of the 8")
    )


def test_report_states_that_reliability_rests_on_rho_within_groups(create_imputation, tmp_path):
    document = build_imputation_document(create_imputation(group_effect=0.3))
    write_document(document, tmp_path, figures=False)
    assert "0.550 overall, but 0.250 within groups" in document.lead[1]
    text = (tmp_path / "report.md").read_text()
    assert "Reliability rests on ρ within groups" in text
    assert "| yes | 0.600 | 0.900 |" in text


def test_report_warns_of_a_target_unlike_the_reference(create_imputation):
    assert (
        "unlike the reference"
        in build_imputation_document(create_imputation(likeness=0.6), []).lead[1]
    )


def test_report_needs_rows_only_in_the_target_table(create_imputation):
    tables = create_imputation()
    document = build_imputation_document(
        dict.fromkeys(tables, pd.DataFrame()) | {"target": tables["target"]}, []
    )
    assert document.lead[0].startswith("No metabolite can be trusted")
