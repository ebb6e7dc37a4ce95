"""The figures of a clinical paper, against scikit-learn's on the joined data."""

import re
import shutil
import time
from pathlib import Path
from xml.etree import ElementTree

import fedavg
import numpy as np
import pytest
import torch
from helpers import run, run_json, side_by_side, write_config
from hospitals import (
    CLASSES,
    SITES,
    at_all_sites,
    by_patient,
    check_scores,
    joined_labels,
    read,
    site_options,
    write_hospitals,
)
from safetensors.numpy import load_file
from sklearn import metrics
from test_privacy import make_roster


def scored(split, ids=range(3), path="run/model_final.safetensors"):
    model, preprocess, _ = fedavg.load_model(path)
    rows = joined_labels(ids).query("split == @split")
    pictures = [preprocess(f"data{row.site}/{row.file}") for row in rows.itertuples()]
    scores = model(torch.stack(pictures)).detach().double().softmax(1).numpy()
    return (
        scores,
        (rows.diagnosis.to_numpy(str)[:, None] == CLASSES).astype(int),
        list(rows.patient),
    )


def check_final(found, ids=range(3)):
    test, validation = scored("test", ids), scored("val", ids)
    check_scores(found, test[:2], validation[:2])
    check_scores(found["per_person"], by_patient(*test), by_patient(*validation))


@pytest.mark.parametrize("masked", [False, True])
def test_pooled_figures_are_those_of_the_joined_data(masked):
    write_hospitals(masked=masked)
    at_all_sites("fedavg_worker")
    found = read("run/metrics_final.json")
    check_final(found)
    assert 0.6 < found["auc"] < 0.99 and "score_histograms" not in str(found)
    assert [entry["name"] for entry in read("run/metrics_0.json")["per_class"]] == CLASSES
    run("fedavg_worker", *site_options(1))  # Alone, it finds that all is done.
    assert read("run/metrics_final.json") == found


def test_one_sites_figures_and_fedavg_evals():
    write_hospitals(SITES[:1])
    at_all_sites("fedavg_worker", ids=[0])
    check_final(read("run/metrics_final.json"), [0])
    at_all_sites("fedavg_worker", "--set=partition=iid", "--set=shared_dir=common", ids=[0])
    shutil.copy("common/model_final.safetensors", "run")
    check_final(read("common/metrics_final.json"), [0])
    (found,) = run_json(
        "fedavg_eval", "run/model_final.safetensors", "data0", "--set=label_column=diagnosis"
    )
    check_scores(found, scored("test", [0])[:2])
    check_scores(found["per_person"], by_patient(*scored("test", [0])))


@pytest.mark.parametrize("masked", [False, True])
def test_a_site_that_is_killed_between_the_two_sums_changes_nothing(masked, start):
    write_hospitals(masked=masked, worker_timeout=1)
    workers = [start("fedavg_worker", *site_options(id)) for id in range(3)]
    pattern = "sum_*" if masked else "scores_*_2.json"
    while not any(Path("run/state").glob(pattern)):
        assert workers[2].poll() is None
    workers[2].kill()
    workers[2].wait()
    run("fedavg_worker", *site_options(2))
    assert [worker.wait() for worker in workers[:2]] == [0, 0]
    check_final(read("run/metrics_final.json"))


@pytest.mark.parametrize("masked", [False, True])
def test_a_run_that_lacks_a_site_has_the_others_intervals(masked):
    write_hospitals([*SITES, SITES[0]], masked, min_workers=3, worker_timeout=0.5)
    at_all_sites("fedavg_worker")
    check_final(read("run/metrics_final.json"))


def test_a_run_that_need_not_wait_ends_without_intervals():
    """As if the last site had been killed once it had scored."""
    write_hospitals(min_workers=2, worker_timeout=1, num_epochs=1, validation_fraction=0)
    at_all_sites("fedavg_worker")
    whole = read("run/metrics_final.json")
    for path in [Path("run/metrics_final.json"), *Path("run/state").glob("sum_*")]:
        path.unlink()
    at_all_sites("fedavg_worker", ids=[0, 1])
    found = read("run/metrics_final.json")
    assert "intervals" not in found and found["confusion_matrix"] == whole["confusion_matrix"]
    run("fedavg_worker", *site_options(2))
    assert read("run/metrics_final.json") == whole


SMALL = [((14, 8, 20), 12, 0), ((9, 3, 9), 12, 25), ((1, 2, 0), 12, 0), ((6, 6, 6), 12, 0)]


def test_no_count_of_a_few_people_leaves_a_site_unmasked():
    write_hospitals(SMALL, keep_rounds="all", cross_site=True)
    at_all_sites("fedavg_worker", ids=range(4))
    found = read("run/metrics_final.json")
    assert [site.get("small_cells") for site in found["sites"]] == [None, "classes", "all", None]
    scores, truths, _ = scored("test", [0, 1, 3])
    assert found["accuracy"] == pytest.approx((scores.argmax(1) == truths.argmax(1)).mean())
    assert found["pictures"] == len(scores) and "intervals" not in found
    scores, truths, _ = scored("test", [0, 3])
    wanted = metrics.confusion_matrix(truths.argmax(1), scores.argmax(1))
    assert found["per_person"]["accuracy"] is None and "intervals" not in found["per_person"]
    assert found["auc"] is None and found["partial"]["pictures"] == len(scores)
    assert found["partial"]["auc"] == pytest.approx(
        metrics.roc_auc_score(truths, scores), abs=0.002
    )
    assert found["confusion_matrix"] == wanted.tolist() and "sensitivity" in str(found["per_class"])
    for id in (1, 2):
        patterns = [
            f"model_{id}_*",
            f"state/scores_*_{id}.json",
            f"metrics_{id}_*",
            f"*/sum_*_{id}.*",
        ]
        own = [path for pattern in patterns for path in Path("run").glob(pattern)]
        sent = b"".join(path.read_bytes() for path in own)
        assert len(own) >= 4 and not re.search(
            rb"by_example|predicted|confusion|histograms|auc\\?\": ?\d", sent
        )
    assert not re.search(rb"(accuracy|loss|pictures)\\?\": ?(0\.|[1-9])", sent)
    assert "test_pictures" not in read("run/state/site_2.json")
    assert "not finite" not in run("fedavg_status", "run")
    said = run("fedavg_report", "run")
    assert "By class (test data of 2 sites only)" in said
    assert "site 2 withheld all" in said and "site 1 withheld the figures by class" in said
    assert "at 3 of 4 sites" in said and re.search(r"\n +2 +fedavg +withheld +unknown", said)


@pytest.mark.parametrize("keys", [{"masked": True}, {"min_cell": 1}])
def test_under_masks_or_a_lower_min_cell_everyone_counts(keys):
    write_hospitals(SMALL, **keys)
    at_all_sites("fedavg_worker", ids=range(4))
    check_final(read("run/metrics_final.json"), range(4))


def test_under_privacy_a_site_has_its_own_intervals_and_no_others():
    write_hospitals(privacy="person", privacy_noise=0.5)
    at_all_sites("fedavg_worker")
    assert not list(Path("run/state").glob("s[uc][mo]*")) and "auc" not in read(
        "run/metrics_final.json"
    )
    (found,) = run_json("fedavg_report", "run", "--private-dir", "site1")
    check_final(found["outcome"], [1])
    assert "By class (test data of site 1 only)" in run(
        "fedavg_report", "run", "--private-dir", "site1"
    )


def python_cases(id, data, classes, is_multilabel):
    rng = np.random.default_rng([id, len(data)])
    count = [300, 5000, 90][id]
    patients = rng.integers(0, count // 3, count)
    truths = rng.random((count, classes)) < [0.3, 0.02, 0.5][id]
    if not is_multilabel:
        truths = rng.choice(classes, count, p=rng.dirichlet([8] * classes))[:, None] == range(
            classes
        )
    logits = torch.tensor(2 * truths + rng.normal(id - 1, 1.5, truths.shape))
    scores = logits.sigmoid() if is_multilabel else logits.softmax(1)
    return scores.numpy(), truths.astype(int), [f"{id} {patient}" for patient in patients]


def run_python_sites(evaluation, masked=False, **keys):
    make_roster(keys.get("num_partitions", 3))
    keys |= {"secure_aggregation": True, "roster": "roster"} if masked else {}
    write_config(**{"shared_dir": "run", "num_partitions": 3, "num_epochs": 2} | keys)

    def site(id):
        model, settings = {"weight": np.zeros(2, "f4")}, {"private_dir": f"site{id}"}
        functions = {
            "evaluate": lambda: evaluation(id, "validation"),
            "test": lambda: evaluation(id, "test"),
        }
        with fedavg.Worker(model, id=id, settings=settings, **functions) as worker:
            for _ in worker.epochs(samples=10):
                model["weight"] += 1

    side_by_side(site, range(keys.get("num_partitions", 3)))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "binary"])
def test_python_sites_give_scores_and_targets(kind, masked):
    classes, is_multilabel = 2 if kind == "binary" else 3, kind == "multilabel"

    def evaluation(id, data):
        scores, truths, patients = python_cases(id, data, classes, is_multilabel)
        return {
            "scores": torch.tensor(scores[:, 1] if kind == "binary" else scores),
            "targets": truths if is_multilabel else list(truths.argmax(1)),
            "groups": patients,
            "brier": id,
        }

    run_python_sites(evaluation, masked, classes=CLASSES[:classes], best_by="auc")
    test, validation = (
        [
            np.concatenate(parts)
            for parts in zip(
                *(python_cases(id, data, classes, is_multilabel) for id in range(3)), strict=True
            )
        ]
        for data in ("test", "validation")
    )
    found = read("run/metrics_final.json")
    check_scores(found, test[:2], validation[:2], is_multilabel)
    check_scores(found["per_person"], by_patient(*test), by_patient(*validation), is_multilabel)
    assert found["brier"] == pytest.approx((5000 + 2 * 90) / 5390) and found["data"] == "test"
    pairs = (test[1].ravel(), test[0].ravel()) if is_multilabel else (test[1].argmax(1), test[0])
    assert found["loss"] == pytest.approx(metrics.log_loss(*pairs))
    assert read("run/metrics_0.json")["auc"] == pytest.approx(
        metrics.roc_auc_score(validation[1], validation[0]), abs=0.002
    )
    said = run("fedavg_report", "run")
    assert "brier" in said and re.search(r"malignant +fedavg +\d+ +[\d.]+ \([\d.]+–", said)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"scores": [[2.0, -1.0]] * 2}, "probabilities"),
        ({"scores": [[0.9, 0.9]] * 2}, "sum to 1"),
        ({"scores": [0.5, np.nan]}, "NaN"),
        ({"targets": [0, 2]}, "from 0 to 1"),
        ({"targets": ["a", "b"]}, "from 0 to 1"),
        ({"targets": [0]}, "a row for each"),
        ({"groups": [1]}, "groups needs"),
        ({"scores": [[0.2, 0.3, 0.5]] * 2}, "3 classes"),
    ],
)
def test_scores_that_would_give_wrong_figures_are_refused(given, words):
    figures = {"scores": [0.2, 0.7], "targets": [0, 1]} | given
    with pytest.raises(fedavg.Error, match=words):
        run_python_sites(lambda *_: figures, num_partitions=1, classes=["a", "b"])


def test_sites_that_have_pooled_different_scores_come_together():
    """The first gives up on the last, but the second has seen all three."""

    def evaluation(id, data):
        time.sleep([0, 0.8, 1.6][id] if data == "test" else 0)
        return {"scores": np.linspace(0, 1, 40), "targets": np.arange(40) % 2}

    run_python_sites(evaluation, round_timeout=1.2, worker_timeout=1)
    assert read("run/metrics_final.json")["pictures"] == 120


def test_no_masked_sum_by_person_lacks_a_site():
    """It would differ from that by example by just that site's scores."""

    def evaluation(id, _):
        groups = np.arange(40) if id > 0 else None
        return {"scores": np.linspace(0, 1, 40), "targets": np.arange(40) % 2, "groups": groups}

    run_python_sites(evaluation, True, num_partitions=5, min_workers=4)
    names = [name for path in Path("run/state").glob("sum_*") for name in load_file(path)]
    assert "test.confusion" in names and "person" not in str(names)


def test_a_model_that_finds_no_case_is_shown_up():
    def evaluation(id, _):
        targets = np.arange(300) < 30
        return {"scores": np.linspace(0.1, 0.4, 300), "targets": targets}

    run_python_sites(evaluation, classes=["benign", "malignant"])
    entry = read("run/metrics_final.json")["per_class"][1]
    assert (entry["sensitivity"], entry["ppv"]) == (0, None)
    assert entry["intervals"]["sensitivity"] == pytest.approx([0, 0.041], abs=0.006)  # Wilson's.
    assert re.search(
        r"malignant +fedavg +90 +0.0 \(0.0–\d.\d\) +100.0 \S+ +unknown", run("fedavg_report", "run")
    )


def test_differences_are_paired_and_labels_short():
    write_hospitals()
    at_all_sites("fedavg_worker")
    at_all_sites("fedavg_worker", "--set=shared_dir=alone", "--set=exchange=none")
    varied = ["shared_dir=other", "learning_rate=0.003", "weight_decay=0.01", "label_smoothing=0.1"]
    at_all_sites("fedavg_worker", *(f"--set={key}" for key in varied))
    said = run("fedavg_report", "run", "other", "--figures", "figures", "--table", "markdown")
    first, second = (read(f"{name}/metrics_final.json") for name in ("run", "other"))
    labels = re.findall(r"^'(.*)' is: .*label", said, re.MULTILINE)
    assert len(labels) == 2 and all(len(label.replace("\\", "")) <= 40 for label in labels)
    row = said.partition("Difference from")[2].splitlines()[4]
    difference, low, high = map(float, re.findall(r"(\S+) \((\S+) to (\S+)\)", row)[2])
    assert difference == pytest.approx(second["auc"] - first["auc"], abs=6e-4)
    assert low < difference < high and high - low < np.ptp(second["intervals"]["auc"])
    for name in ("roc_malignant", "precision_recall_benign", "calibration_per_person_normal"):
        assert ElementTree.parse(f"figures/{name}.svg").findall("{*}polyline")

    # Each site's own model has a ranking of its own, so only the counts have intervals.
    row = (
        run("fedavg_report", "run", "alone").partition("Difference from 'alone'")[2].splitlines()[2]
    )
    assert re.fullmatch(r" +fedavg( +\S+ \(\S+ to \S+\)){2} +[+-][\d.]+", row)
