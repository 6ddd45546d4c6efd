import pytest

from metbench.methods.signature import Signature


@pytest.fixture
def gmt(tmp_path):
    path = tmp_path / "sets.gmt"
    path.write_bytes(b"\xef\xbb\xbfGLYCOLYSIS\t\tG1\tg3\tG3\tOTHER\t\r\n\r\nOXPHOS\tG5\tG2\r\n")
    return str(path)


def test_signature_predicts_the_mean_of_the_available_genes(three_cohorts, gmt):
    rna = three_cohorts.rna.iloc[:15]
    for method, expected in [
        (Signature(genes=["G1", "g3", "OTHER"]), (rna["G1"] + rna["G3"]) / 2),
        (Signature(gmt=gmt, gene_set="glycolysis"), (rna["G1"] + rna["G3"]) / 2),
        (Signature(gmt=gmt, gene_set="OXPHOS"), rna["G2"]),
        (Signature(), rna.sum(axis=1) / 12),
    ]:
        mean = method.predict(three_cohorts).mean
        assert mean.columns.equals(three_cohorts.target_metabolites)
        assert mean.sub(expected, axis=0).abs().max(axis=None) < 1e-12


def test_signature_records_the_genes_found(three_cohorts):
    genes = Signature(genes=["G1", "OTHER"]).predict(three_cohorts).extras["genes"]
    assert genes["found"].to_dict() == {"G1": True, "OTHER": False}


def test_signature_without_shared_genes_shows_example_names(three_cohorts):
    with pytest.raises(ValueError, match=r"None of the signature's genes \(LDHA.*\(G0"):
        Signature(genes=["LDHA", "PKM"]).predict(three_cohorts)


def test_signature_rejects_invalid_settings(gmt):
    for settings, message in [
        ({"genes": "G1"}, "must be a list"),
        ({"genes": []}, "must be a list"),
        ({"genes": ["G1"], "gmt": gmt}, "not both"),
        ({"gene_set": "OXPHOS"}, "set gmt"),
        ({"gmt": gmt}, "must name a set"),
        ({"gmt": gmt, "gene_set": "OXFOS"}, "such as OXPHOS"),
        ({"gmt": gmt + ".absent"}, "sets.gmt.absent"),
        ({"gmt": __file__}, "has no line with a name"),
    ]:
        with pytest.raises(ValueError, match=message):
            Signature(**settings)


def test_signature_reads_the_hallmark_sets(three_cohorts, real_data):
    path = real_data / "pathways" / "h.all.v7.0.symbols.gmt"
    three_cohorts.rna["Sdha"] = three_cohorts.rna["G4"]
    prediction = Signature(None, path, "HALLMARK_OXIDATIVE_PHOSPHORYLATION").predict(three_cohorts)
    assert len(prediction.extras["genes"]) == 200
    assert prediction.mean["NA"].equals(three_cohorts.rna["Sdha"].iloc[:15])
