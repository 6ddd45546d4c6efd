"""Classification of samples from each omic layer, and by the layers' vote."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic.dataclasses import dataclass
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from sklearn.svm import SVC
from statsmodels.stats.proportion import proportion_confint

from metbench.datasets.schema.errors import InputError, import_extra
from metbench.harness.downstream import examples
from metbench.harness.downstream.base import (
    SETTINGS_CONFIG,
    Name,
    Tables,
    TableSource,
    stack_tables,
)
from metbench.harness.downstream.cross_validation import metrics, tuning
from metbench.harness.downstream.cross_validation.preprocessing import Fold, Preprocessor
from metbench.harness.downstream.flux.network import get_subsystems, read_model
from metbench.harness.downstream.inputs import Inputs
from metbench.harness.downstream.inputs.pathway_members import match_members, read_pathways
from metbench.harness.downstream.inputs.scaling import log_without_floor
from metbench.harness.downstream.statistics.enrichment import run_hypergeometric_test
from metbench.harness.progress import track_progress
from metbench.methods.validation import Count
from metbench.reports.document import Document
from metbench.reports.downstream.classify import build_classify_document

MEMBER_KINDS = {"rna": "gene", "metabolites": "metabolite"}
MIN_SHAP = 1e-4  # The paper's threshold on mean |SHAP|.
SHAP_BLOCK_SIZE = 50
MIN_THREADED_CELL_COUNT = 100_000  # A fit to a smaller table mostly holds the GIL.
FOREST_GRID = {"max_features": ["sqrt", 0.1], "min_samples_leaf": [3, 1]}
SVM_GRID = [{"kernel": ["linear"], "C": [0.001, 0.03, 1]}, {"kernel": ["rbf"], "C": [1, 10]}]


@dataclass(frozen=True, eq=False, kw_only=True, config=SETTINGS_CONFIG)
class Classify(tuning.CrossValidation):
    """Tunes a random forest and an SVM on each layer, and averages the forests' probabilities.

    Parameters
    ----------
    group
        The column of classes.
    pathways, model
        A table of pathway members and a COBRA model, for the enrichment of the top features.
    held_back, repeats
        As in `CrossValidation`, whose other settings also apply.
    trees
        The size of each forest.
    top
        The number of a layer's features that are tested for enrichment, at most a fifth of them.
    """

    name: ClassVar[str] = "classify"
    table_names: ClassVar[str] = (
        "classify models classes predictions roc shap split enrichment related_samples"
    )

    group: Name = "group"
    pathways: TableSource | None = None
    model: Any = None
    held_back: tuning.TestFraction = 0.2
    repeats: Count = 1
    trees: Count = 200
    top: Count = 100

    def run(self, inputs: Inputs) -> Tables:
        """Return the result tables for `inputs`, by name."""
        layers = inputs.tables
        if "vote" in layers:
            raise InputError("The name 'vote' is reserved for the layers' vote. Rename that layer.")
        index = inputs.get_shared_samples(list(layers), skip_empty=True)
        labels = inputs.get_groups(self.group, index)
        subjects, related = self.merge_subjects(inputs, labels)
        plan = self.create_plan(labels, subjects)
        import_extra("shap", "analyses")  # Fail before the tuning if it is not installed.
        pathways = self._match_pathways(layers)
        shared = {"class_weight": "balanced", "random_state": self.seed}
        forest = RandomForestClassifier(self.trees, **shared)
        learners = {"forest": (forest, FOREST_GRID), "svm": (SVC(**shared), SVM_GRID)}

        scores, trials, shap = {}, [], {}
        with tuning.reduce_fit_overhead():
            for layer in track_progress(layers, "Tuning each layer"):
                table = log_without_floor(layers[layer].loc[labels.index], plan.is_test, offset=1)
                preprocessor = Preprocessor(self.max_missing, self.components, source=repr(layer))
                *folds, final = plan.create_folds(table, preprocessor)
                for name, learner in learners.items():
                    trial = plan.tune(learner, folds, final.train.size >= MIN_THREADED_CELL_COUNT)
                    scores[layer, name] = tuning.predict_scores(fit := trial.fit(final), final.test)
                    width = len(final.features)
                    trials.append((layer, name, width, trial.settings, trial.kappa, trial.auroc))
                    if name == "forest":
                        shap[layer] = self._compute_shap(fit, final, labels.cat.categories)
        scores["vote", "forest"] = np.mean([scores[layer, "forest"] for layer in layers], axis=0)

        test_set = labels[plan.is_test], subjects[plan.is_test]
        results = {key: _evaluate_scores(score, *test_set) for key, score in scores.items()}
        tables = {
            name: stack_tables(
                {key: parts[name] for key, parts in results.items()}, "layer", "model"
            )
            for name in results["vote", "forest"]
        }
        forests = tables["models"].query("model == 'forest'").drop(columns="model")
        columns = ["layer", "model", "features", "settings", "cv_kappa", "cv_auroc"]
        tables["models"] = tables["models"].merge(pd.DataFrame(trials, columns=columns))
        tables["shap"] = stack_tables(shap, "layer")
        part = np.where(plan.is_test, "held back", "training")
        split = pd.DataFrame({"subject": subjects, "class": labels, "part": part})
        tables["split"] = split.reset_index(names="sample")
        tests = {
            k: run_hypergeometric_test(shap[k].query("top")["feature"], shap[k]["feature"], members)
            for k, members in pathways.items()
        }
        if tests:
            tables["enrichment"] = stack_tables(tests, "layer")
        return {"classify": forests.reset_index(drop=True), **tables, **related}

    def build_document(self, tables: Tables) -> Document:
        """Return the report of the `tables` from `run`."""
        return build_classify_document(tables)

    def create_example(self) -> tuple[Inputs, Classify]:
        """Return simulated inputs, and this analysis with the settings that they need."""
        inputs, pathways = examples.simulate_tissues()
        return inputs, replace(self, group="group", pathways=pathways, trees=min(self.trees, 50))

    def _compute_shap(self, forest: Any, fold: Fold, classes: pd.Index) -> pd.DataFrame:
        """Return each feature's mean |SHAP| over the training samples, the largest first."""
        explainer = import_extra("shap", "analyses").TreeExplainer(forest)
        blocks = np.split(fold.train, range(SHAP_BLOCK_SIZE, len(fold.train), SHAP_BLOCK_SIZE))
        total = sum(np.abs(explainer.shap_values(block)).sum(axis=0) for block in blocks)
        by_class = pd.DataFrame(total / len(fold.train), fold.features, classes).add_prefix(
            "shap: "
        )
        shap = by_class.mean(axis=1).sort_values(ascending=False, kind="stable")
        table = pd.DataFrame({"rank": np.arange(len(shap)) + 1, "shap": shap})
        table["top"] = (table["rank"] <= min(self.top, max(len(shap) // 5, 1))) & (shap > MIN_SHAP)
        # With two classes, both class columns would repeat `shap`.
        return (table.join(by_class) if len(classes) > 2 else table).reset_index(names="feature")

    def _match_pathways(self, layers: Tables) -> dict[str, Mapping[str, list[str]]]:
        """Return the pathways, or the model's subsystems, of each layer that they have names of."""
        sources = {} if self.pathways is None else {"pathways": read_pathways(self.pathways)}
        if self.model is not None:
            subsystems = get_subsystems(read_model(self.model)).rename("pathway")
            sources["model"] = subsystems[subsystems != ""].rename_axis("name").reset_index()
            sources["model"]["kind"] = "reaction"
        matched: dict[str, Mapping[str, list[str]]] = {}
        for setting, table in sources.items():
            members = {
                k: match_members(table, x, MEMBER_KINDS.get(k), False) for k, x in layers.items()
            }
            if not any(members.values()):
                names = "; ".join(f"{k} has {layer.columns[0]!r}" for k, layer in layers.items())
                raise InputError(
                    f"analysis.{setting} puts no feature of any layer in a pathway ({names}). "
                    "Give a file that uses the data's names, or omit it."
                )
            for name, sets in members.items():
                # Some reactions share a gene's name, so use the source that matches more features.
                old, new = (set().union(*x.values()) for x in (matched.get(name, {}), sets))
                if len(new) > len(old):
                    matched[name] = sets
        return matched


def _evaluate_scores(scores: np.ndarray, labels: pd.Series, subjects: pd.Series) -> Tables:
    """Return one model's tables. This is the only use of the held-back labels."""
    classes, truth, predicted = labels.cat.categories, labels.cat.codes.to_numpy(), scores.argmax(1)
    precision, recall, f1, sizes = precision_recall_fscore_support(
        truth, predicted, average=None, zero_division=0
    )
    # As for the AUROC, a subject's samples of one class count once.
    accuracy, count = np.mean(truth == predicted), subjects.groupby(truth).nunique().sum()
    low, high = proportion_confint(accuracy * count, count, method="wilson")
    summary = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high, "f1": f1.mean()}
    by_class = {"class": classes, "samples": sizes, "precision": precision, "recall": recall}
    by_class |= {"f1": f1, "auroc": metrics.compute_aurocs(truth, scores)}
    confusion = pd.DataFrame(confusion_matrix(truth, predicted), columns=classes)
    curves = {c: metrics.compute_roc_curve(truth == k, scores[:, k]) for k, c in enumerate(classes)}
    predictions = pd.DataFrame({"subject": subjects, "class": labels, "called": classes[predicted]})
    predictions[[f"score: {name}" for name in classes]] = scores
    return {
        "models": pd.DataFrame([summary | metrics.summarize_auroc(truth, scores, subjects)]),
        "classes": pd.DataFrame(by_class).join(confusion.add_prefix("called ")),
        "predictions": predictions.reset_index(names="sample"),
        "roc": stack_tables(curves, "class"),
    }
