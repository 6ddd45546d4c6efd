import csv
import hashlib
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import rdata

from metbench.datasets.builtin.camp import Camp, locate_camp, parse_camp
from metbench.datasets.builtin.catalog import PUBLISHED_RESULTS, STUDIES
from metbench.datasets.builtin.download import download_files, locate_file
from metbench.datasets.builtin.fetch import fetch_study
from metbench.datasets.preprocessing.normalization import normalize_metabolites
from metbench.datasets.schema.errors import InputError
from metbench.datasets.study import join_reference_studies, load_study
from metbench.datasets.writing import write_study

CONTENT = b"hello\n"
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"
RELATIVE_PATH = "owner/repository/commit/a.txt"


class MirrorHandler(BaseHTTPRequestHandler):
    """Serves `server.root`. Each request takes the next of `server.faults`, if there is one."""

    def do_GET(self):
        self.server.requests.append(self.path)
        path = self.server.root / self.path[1:]
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "disconnect":
            return
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"corrupt": content[::-1], "truncated": content[:2]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and a mirror directory, so that no test can reach a public address."""
    monkeypatch.setenv("METBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("METBENCH_MIRROR", str(tmp_path / "mirror"))
    (tmp_path / "mirror" / RELATIVE_PATH).parent.mkdir(parents=True)
    (tmp_path / "mirror" / RELATIVE_PATH).write_bytes(CONTENT)
    return tmp_path / "cache"


@pytest.fixture
def server(cache, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.root, server.faults, server.requests = tmp_path / "mirror", [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("METBENCH_MIRROR", server.url)
        monkeypatch.setattr("time.sleep", lambda _: None)  # The backoff between retries.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def real_mirror(cache, real_data, tmp_path_factory, monkeypatch):
    """The real files, and one cache for all tests, so that each study is parsed once."""
    monkeypatch.setenv("METBENCH_MIRROR", str(real_data / "mirror"))
    monkeypatch.setenv("METBENCH_CACHE", str(tmp_path_factory.getbasetemp() / "public-studies"))


def download_example():
    file = locate_file(RELATIVE_PATH, CHECKSUM)
    download_files([file])
    return file.path


def test_download_fetches_once_with_a_progress_bar_and_again_when_damaged(server, cache, capsys):
    for _ in range(2):
        assert download_example() == cache / RELATIVE_PATH
    assert len(server.requests) == 1
    assert "a.txt: 100%" in capsys.readouterr().err
    (cache / RELATIVE_PATH).write_text("damaged")
    assert download_example().read_bytes() == CONTENT


def test_download_uses_the_default_permissions(server, tmp_path):
    assert download_example().stat().st_mode == (server.root / RELATIVE_PATH).stat().st_mode


def test_download_retries(server):
    server.faults = ["truncated", "corrupt"]
    assert download_example().read_bytes() == CONTENT
    assert len(server.requests) == 3


@pytest.mark.parametrize("fault", ["corrupt", "truncated", "disconnect"])
def test_download_leaves_no_file_after_a_failure(server, cache, fault):
    server.faults = [fault] * 3
    with pytest.raises(InputError, match=r"a\.txt could not be downloaded") as caught:
        download_example()
    assert ("it is corrupt" in str(caught.value)) == (fault == "corrupt")
    assert not [p for p in cache.rglob("*") if p.is_file() and p.suffix != ".lock"]
    assert download_example().read_bytes() == CONTENT


def test_download_by_parallel_jobs_makes_one_request(server):
    with ThreadPoolExecutor(6) as pool:
        contents = list(pool.map(lambda _: download_example().read_bytes(), range(6)))
    assert contents == [CONTENT] * 6
    assert len(server.requests) == 1


def test_download_verifies_the_files_of_a_mirror_directory(tmp_path):
    (tmp_path / "mirror" / RELATIVE_PATH).write_bytes(CONTENT[:2])
    with pytest.raises(InputError, match="corrupt"):
        download_example()
    (tmp_path / "mirror" / RELATIVE_PATH).write_bytes(CONTENT)
    assert download_example().read_bytes() == CONTENT


def test_remote_file_computes_the_blob_hash_as_git_does(tmp_path):
    path = tmp_path / "mirror" / RELATIVE_PATH
    blob_hash = subprocess.check_output(["git", "hash-object", path], text=True).strip()
    assert locate_file(RELATIVE_PATH, f"git:{blob_hash}").matches(path)


def test_locate_file_defaults_to_github(monkeypatch):
    monkeypatch.delenv("METBENCH_MIRROR")
    url = locate_file(RELATIVE_PATH, CHECKSUM).url
    assert url == f"https://raw.githubusercontent.com/{RELATIVE_PATH}"


@pytest.mark.parametrize(("name", "file_count"), [("rat", 6), ("ccle_raw", 6), ("ccrcc", 11)])
def test_load_study_offline_lists_every_file_and_its_path(server, cache, name, file_count):
    server.faults = ["disconnect"] * 3
    with pytest.raises(InputError) as caught:
        load_study(name)
    assert str(caught.value).count(f"\n  {server.url}/") == file_count
    assert str(caught.value).count(f"\n    -> {cache}/") == file_count


def test_load_study_prefers_an_existing_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ccle").mkdir()
    with pytest.raises(InputError, match="takes precedence over the public study"):
        load_study("ccle")
    write_study(load_study("simulated", genes=10), "ccle")
    assert list(load_study("ccle").cohorts) == ["cohort_a", "cohort_b", "cohort_c"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("clle", {}, "not a directory.*ccle, ccle_raw"),
        ("rat", {"cohorts": ["fat"]}, "no option cohorts"),
        ("camp", {"cohorts": ["kidney"]}, "'kidney'.*BRCA_Tang, BRCA_Terunuma"),
        ("camp", {"cohorts": ["OV"], "tissues": ["normal"]}, "no such tissue"),
        ("camp", {"tissues": ["blood"]}, "'blood'.*tumor, normal"),
    ],
)
def test_load_study_rejects_invalid_names_and_options(name, options, message):
    with pytest.raises(InputError, match=message):
        load_study(name, **options)


def test_catalog_imports_no_library():
    code = "import sys, metbench.datasets.builtin.catalog; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "pydantic", "pooch"} & set(modules)


def test_published_results_convert_the_range_to_counts():
    assert "CPTAC 75 to 105 of 156" in PUBLISHED_RESULTS["ccrcc"].describe()[0]


@pytest.mark.parametrize("name", ["ccle", "ccle_raw", "rat", "tumours"])
def test_public_study_equals_its_directory(real_mirror, real_data, name):
    study, directory = load_study(name), real_data / "studies" / name
    assert set(study.cohorts) == {path.name for path in directory.glob("*/")}
    for cohort in study.cohorts.values():
        levels = cohort.metabolites.rename(columns=cohort.spellings)
        for actual, file in ((cohort.rna, "rna.csv.gz"), (levels, "metabolites.csv")):
            expected = pd.read_csv(directory / cohort.name / file, index_col=0)
            assert actual.shape == expected.shape
            actual = actual.loc[expected.index, expected.columns]
            np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
        samples = pd.read_csv(directory / cohort.name / "samples.csv", index_col=0, dtype=str)
        assert cohort.samples.loc[samples.index, samples.columns].to_dict() == samples.to_dict()
    sample_count = sum(len(cohort.rna) for cohort in study.cohorts.values())
    assert f"{len(study.cohorts)} cohorts, {sample_count} samples" in STUDIES[name].size
    assert len(study.annotations) > 0.75 * len(study.metabolites)
    assert (study.by_subject, study.warnings) == (name != "rat", ())
    assert "doi:" in study.citation


def test_rc20_loads_over_http_then_offline_from_the_parsed_cache(
    real_data, server, cache, assert_same_study
):
    server.root = real_data / "mirror"
    study = load_study("rc20")
    cohort = study.cohorts["RC20"]
    assert (cohort.rna.shape, cohort.metabolites.shape) == ((76, 23_001), (76, 904))
    assert cohort.samples["group"].value_counts().to_dict() == {"Tumor": 52, "Normal": 24}
    assert study.annotations.loc["citrate", "class"] == "Energy"
    (parsed,) = (cache / "parsed").iterdir()
    modified, server.requests = parsed.stat().st_mtime_ns, []
    assert_same_study(load_study("rc20"), study)
    assert (parsed.stat().st_mtime_ns, server.requests) == (modified, [])
    parsed.write_bytes(parsed.read_bytes()[:1000])
    assert_same_study(load_study("rc20"), study)


@pytest.mark.parametrize("name", ["ccle", "ccle_raw", "rat", "tumours", "rc20"])
def test_fetch_study_downloads_the_stated_size_and_refmet(real_mirror, name):
    sizes = {path.name: path.stat().st_size for path in fetch_study(name)}
    refmet_size = sizes["metabolomics_data_dictionary.rda"] * (not name.startswith("ccle"))
    assert sum(sizes.values()) - refmet_size == STUDIES[name].download_bytes


def test_ccle_matches_95_of_the_tumours_metabolites_and_no_mixture(real_mirror):
    matches = join_reference_studies(load_study("ccle"), [load_study("tumours")]).matches
    pairs = set(zip(matches["metabolite"], matches["reference_metabolite"], strict=True))
    assert matches["metabolite"].nunique() >= 95
    assert ("GABA", "gamma-aminobutyrate (GABA)") in pairs
    assert ("glutathione reduced", "glutathione, reduced (GSH)") in pairs
    assert not [name for pair in pairs for name in pair if "/" in name or "isobar" in name]


def test_rat_matches_through_refmet_and_across_gene_case(real_mirror):
    joined = join_reference_studies(load_study("ccle"), [load_study("rat")])
    refmet = joined.matches.query("rule == 'RefMet'").set_index("reference_metabolite")
    assert refmet.loc["ureidopropionic acid", "metabolite"] == "N-carbamoyl-beta-alanine"
    assert "BRCA1" in joined.study.cohorts["rat:fat"].rna


def test_rc20_and_tumours_give_their_shared_samples_one_subject(real_mirror):
    cohorts = join_reference_studies(load_study("rc20"), [load_study("tumours")]).study.cohorts
    own = cohorts["RC20"].samples["subject"]
    assert cohorts["tumours:RC20"].samples["subject"].isin(own).sum() == 23
    assert not cohorts["tumours:RC18"].samples["subject"].isin(own).any()


def test_ccrcc_reads_a_mock_of_the_zenodo_record(real_data, server, cache):
    for repository in ("UnitedMet", "CAMP-shiny-app"):
        target = server.root / "reznik-lab" / repository
        shutil.copytree(real_data / "mirror/reznik-lab" / repository, target)
    mapping = pd.read_csv(real_data / "unitedmet_layout/MasterMapping_ccRCC.csv")
    record, rng, expected = server.root / "zenodo/11286535", np.random.default_rng(0), {}
    record.mkdir(parents=True)
    for name, rows in mapping.groupby("sub_dir"):
        rna = pd.DataFrame(rng.lognormal(4, 2, (len(rows), 12)), rows["RNAID"].tolist())
        rna.add_prefix("G").to_csv(record / f"matched_tpm_{name}.csv")
        values = rng.lognormal(12, 1, (len(rows), 2)).round()
        levels = pd.DataFrame(values, rows["MetabID"].tolist(), ["citrate", "malate"])
        kind = "Met" if name.startswith("CPTAC") else "RawData"
        levels[::-1].to_csv(record / f"matched_Harmonized_{kind}_{name}.csv")
        expected[name] = dict(zip(rows["RNAID"], levels["citrate"], strict=True))
    files = [
        {"key": path.name, "checksum": f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}"}
        for path in record.iterdir()
    ]
    (record / "record.json").write_text(json.dumps({"files": files}))

    study = load_study("ccrcc")
    assert {n: c.metabolites["citrate"].to_dict() for n, c in study.cohorts.items()} == expected
    assert (study.name, study.annotations.loc["citrate", "class"]) == ("ccrcc", "Energy")
    assert study.cohorts["RC20"].samples.loc["MSK1097", "alias"] == "RC20:MSKC-00573"

    for directory in (record, cache / "zenodo/11286535"):
        (directory / "matched_tpm_RC20.csv").write_text("truncated")
    with pytest.raises(InputError, match=r"matched_tpm_RC20\.csv could not .*corrupt"):
        load_study("ccrcc")
    (cache / "zenodo/11286535/record.json").write_text('{"files": []}')
    with pytest.raises(InputError, match="does not list the checksums"):
        load_study("ccrcc")


def test_camp_checksums_equal_the_manifest(real_data, tmp_path):
    with (real_data / "camp" / "manifest.tsv").open() as file:
        rows = [
            row for row in csv.DictReader(file, delimiter="\t") if "DS_Store" not in row["path"]
        ]
    files = locate_camp(Camp(cache=tmp_path)).values()
    assert {file.path: file.checksum for file in files} == {
        tmp_path / row["path"]: f"git:{row['git_blob_sha1']}" for row in rows
    }


def test_camp_downloads_from_its_own_url_to_its_own_cache(real_data, server, tmp_path):
    server.root = real_data / "camp"
    study = load_study("camp", cohorts=["RC18Flow"], cache=tmp_path / "clone", url=server.url)
    cohort = study.cohorts["RC18Flow"]
    assert (cohort.rna_units, cohort.metabolite_units) == ("tpm", "log")
    np.testing.assert_allclose(cohort.rna.sum(axis=1), 1e6, rtol=0.01)
    assert study.annotations.loc["1,5-anhydroglucitol (1,5-AG)", "class"] == "Carbohydrate"
    assert len(list((tmp_path / "clone/data").glob("*/*.rds"))) == 2


def test_camp_counts_a_metabolite_absent_from_one_tissue_as_low(real_mirror):
    study = load_study("camp", cohorts=["PDAC"])
    cohort, levels = study.cohorts["PDAC"], normalize_metabolites(study)["PDAC"]
    is_normal = cohort.samples["group"] == "Normal"
    absent = cohort.metabolites[is_normal].isna().all()
    assert absent.any()
    floors = levels.loc[:, absent].min()
    assert levels.loc[is_normal, absent].eq(floors).all(axis=None)


def test_camp_assigns_units_and_subjects_and_merges_rc18(real_data, tmp_path):
    """Uses the real mapping, with mock matrices."""
    files = locate_camp(Camp(cache=real_data / "camp"))
    paths = {name: file.path for name, file in files.items() if name.endswith(".csv")}
    mapping = pd.read_csv(paths["MasterMapping_MetImmune_03_16_2022.csv"])
    for name in files.keys() - paths.keys():
        data_set, tissue = name.split("_gene_")[0].split("_log2_")[0], name[:-4].split("_")[-1]
        ids = mapping.loc[
            mapping["MetabFile"] == f"{data_set}_MetabImmune_{tissue}.csv", "CommonID"
        ]
        values = np.tile(np.linspace(1, 9, len(ids)), (2, 1))
        paths[name] = tmp_path / name
        labels = (pd.Index(axis, dtype=object) for axis in (["a", "b"], ids.tolist()))
        rdata.write_rds(paths[name], pd.DataFrame(values, *labels))
    study = parse_camp(paths)
    assert sum(len(cohort.metabolites) for cohort in study.cohorts.values()) == len(mapping)
    assert f"{len(study.cohorts)} cohorts, {len(mapping)} samples" == STUDIES["camp"].size
    assert len(study.cohorts["RC18"].metabolites) == 144
    arrays = [name for name, cohort in study.cohorts.items() if cohort.rna_units == "log"]
    assert arrays == ["BRCA_Terunuma", "COAD", "LiCa1", "LiCa2", "OV", "PDAC", "PRAD"]
    subjects = study.cohorts["COAD"].samples["subject"]
    assert subjects["COAD:6N"] == subjects["COAD:6T"]
