import subprocess
import sys
from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from metbench.harness.cli.help import COMMAND_NAMES
from metbench.harness.cli.overrides import to_hydra_arguments
from metbench.harness.config import BenchmarkConfig, ImputeConfig, ReportConfig


def compose_config(command, *arguments):
    with initialize_config_module("metbench.conf", version_base="1.3"):
        return OmegaConf.to_container(compose(command, to_hydra_arguments(command, arguments)))


@pytest.mark.parametrize("command", COMMAND_NAMES)
def test_help_lists_every_key(metbench_cli, command):
    text = metbench_cli(command, "--help").out
    assert all(f"{key}:" in text or f"{key}=" in text for key in compose_config(command))


def test_help_imports_nothing_heavy():
    program = (
        "import sys; from metbench.harness.cli import main; sys.argv[1:] = ['run', '-h']; main(); "
        "assert not {'numpy', 'hydra', 'mlflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("command", "model"),
    [("run", BenchmarkConfig), ("impute", ImputeConfig), ("report", ReportConfig)],
)
def test_python_api_has_the_defaults_of_the_command_line(command, model):
    config = compose_config(command)
    keys = [key for key in model.model_fields if not isinstance(config.get(key, {}), dict)]
    assert len(keys) >= 8
    assert model.parse(**{key: config[key] for key in keys}) == model.parse()


def test_list_names_every_study_method_splitter_and_experiment(metbench_cli):
    printed = metbench_cli("list").out
    for expected in ("ccle", "ccrcc", "Li ", "unitedmet", "kfold", "public"):
        assert expected in printed


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("study=~/données (2024), v=2", "~/données (2024), v=2"),
        ("study=O'Brien\\", "O'Brien\\"),
        ("name=2024", "2024"),
        ("targets=[1e5,007, é]", ["1e5", "007", "é"]),
        ("targets=lung", ["lung"]),
        ("cohorts=['a,b',c]", ["a,b", "c"]),
        ("out=null", None),
        ("study=[ccle,my study/2024]", ["ccle", "my study/2024"]),
        ("reference_studies=tumours", ["tumours"]),
    ],
)
def test_overrides_keep_names_and_paths_as_text(argument, value):
    assert compose_config("run", argument)[argument.partition("=")[0]] == value


def test_analysis_takes_a_name_or_a_list_of_names():
    association = "analysis=association", "analysis.group=[007,sex]", "analysis.genes=VHL"
    assert compose_config("analyze", *association)["analysis"]["group"] == ["007", "sex"]
    flux = "analysis=flux", "analysis.objective=EX_lac[e]", "analysis.medium=[EX_a[e],EX_b[e]]"
    settings = compose_config("analyze", *flux)["analysis"]
    assert (settings["objective"], settings["medium"]) == ("EX_lac[e]", ["EX_a[e]", "EX_b[e]"])


def test_experiments_select_their_methods():
    paper = compose_config("run", "experiment=paper_tuned")
    assert list(paper["methods"]) == ["unitedmet", "lasso", "mirth"]
    assert list(paper["splitters"]) == ["held_out", "feature_mask"]
    assert paper["methods"]["unitedmet"]["schedule"] == "published"
    assert paper["tune"]["unitedmet"]["dimensions"] == list(range(1, 352, 10))


def test_experiment_settings_of_an_unselected_method_are_ignored(metbench_cli):
    printed = metbench_cli(
        "run",
        "experiment=paper_tuned",
        "methods=[random]",
        "study=tiny",
        "repeats=1",
        "figures=false",
    ).out
    assert "6 fits to run" in printed


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("run study=nowhere", "nowhere"),
        ("run repeat=3", "Did you mean repeats?"),
        ("run +sed=3", "Did you mean seed?"),
        ("run repeats=true", "repeats: expected a number"),
        ("run repeats=0", "repeats must be"),
        ("run workers=many", "workers must be"),
        ("run by_subject=maybe", "by_subject must be"),
        ("run reference_fraction=2", "less than or equal to 1"),
        ("run baseline=lasso", "Choose from: random"),
        ("run study=[tiny,tiny]", "name of its own"),
        ("run tuning=grid", "optuna"),
        ("run +tune.random.size={low:1,high:2}", "tuning=optuna"),
        ("import from=tiny", "export"),
        ("fetch study=lung", "ccle"),
        ("run methods=[laso]", "lasso"),
        ("run methods=[]", "at least one"),
        ("run methods=[mirth] methods.mirth.dimensions=0", "methods.mirth"),
        ("run methods=[random] methods.mirth.dimensions=3", "is selected"),
        ("run +methods.mine.alpha=3", "_target_"),
        ("run +methods.mine._target_=missing.Mine", "missing"),
        ("run +methods.mine._target_=collections.Counter", "predict"),
        ("run +metrics.mine._target_=math.sqrt", "two Series"),
        ("run +tune.random.size=[1,2]", "tune.random"),
        ("run +tune.lasso.folds=[2,3]", "no such method"),
        ("run targets=[lung]", "cohort_a"),
        ("run cohorts=[cohort_a] splitters=[held_out]", "nothing to benchmark"),
        ("run splitters.feature_mask.fraction=1.5", "fraction"),
        ("run simulation=paper", "study=simulated"),
        ("run tracking_uri=./mlruns", "sqlite:///"),
        ("run tracking_uri=sqlite:///tiny/study.yaml", "study.yaml"),
        ("run out=tiny/study.yaml", "out:"),
        ("run tune=5", "+tune."),
        ("run splitters.sample_mask.other_cohorts=no", "other_cohorts"),
        ("report labels=mine", "labels={"),
        ("run tiny", "key=value"),
        ("report", "no experiment"),
        ("report tracking_uri=sqlite:///none.db", "no store"),
        ("report from=tiny", "export"),
        ("simulate", "out="),
        ("impute target=tiny/study.yaml", "target_units"),
        ("analyze", "analysis="),
        ("benchmark", "no command"),
    ],
)
def test_cli_refuses_bad_input_with_status_2(metbench_cli, arguments, expected):
    command, *overrides = arguments.split()
    defaults = ["study=tiny", "methods=[random]"] if command in ("run", "impute") else []
    given = {override.partition("=")[0] for override in overrides}
    defaults = [override for override in defaults if override.partition("=")[0] not in given]
    message = metbench_cli(command, *defaults, *overrides, status=2).err
    assert expected in message
    assert "Traceback" not in message
    assert not Path("mlflow-artifacts").exists()


def test_config_dir_refuses_a_file_that_a_packaged_one_shadows(metbench_cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/quick.yaml").write_text("# @package _global_\nseed: 3")
    assert "Rename" in metbench_cli("run", "experiment=quick", "--config-dir", "mine", status=2).err


def test_check_reads_what_simulate_wrote(metbench_cli):
    metbench_cli("simulate", "simulation=tracing", "simulation.genes=30", "out=traced")
    printed = metbench_cli("check", "study=traced").out
    assert "Possible splits" in printed
    assert "sample_mask" in printed
